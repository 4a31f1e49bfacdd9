// An event's values as text. No number passes through a JavaScript number, apart from a double.

import { base64Encode } from "@bufbuild/protobuf/wire";
import { type Event, Operation, type Value } from "#api/event";
import { showExactTime } from "./units";

/** Spells out the characters that show as nothing, or that would reorder the text around them. */
export function visible(text: string): string {
  const spell = (character: string): string => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replace(/(?![\n\t])[\p{Cc}\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu, spell);
}

export function showValue({ kind }: Value): string {
  switch (kind.case) {
    case undefined:
    case "nullValue":
      return "null";
    case "bytesValue":
      return base64Encode(kind.value);
    case "timestampValue":
      return showExactTime(kind.value);
    case "doubleValue":
      return Object.is(kind.value, -0) ? "-0" : String(kind.value);
    default:
      return String(kind.value);
  }
}

export function kindOf({ kind }: Value): string {
  return kind.case?.replace("Value", "") ?? "null";
}

/** A text that two values share if the hub takes them for the same: numbers count by their value. */
function essence(value: Value): string {
  const [kind, text] = [kindOf(value), showValue(value)];
  const number = ["int", "decimal", "double"].includes(kind) && /^(-?)(\d+)\.?(\d*)(?:e([-+]?\d+))?$/i.exec(text);
  if (!number) return `${kind} ${text}`;
  const [, sign = "", whole = "", fraction = "", exponent = "0"] = number;
  const digits = whole + fraction;
  const first = digits.search(/[1-9]/);
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  if (first < 0) return "0";
  return `${sign}.${digits.slice(first, end)}e${String(BigInt(exponent) + BigInt(whole.length - first))}`;
}

/** A record as a map, in which a field may have any name. */
function fieldsOf(record: Record<string, Value>): Map<string, Value> {
  const fields = new Map(Object.entries(record));
  // Decoding assigns to a plain object, where a field of this name becomes the prototype.
  const prototype: unknown = Object.getPrototypeOf(record);
  if (prototype !== null && prototype !== Object.prototype) fields.set("__proto__", prototype as Value);
  return fields;
}

export interface Field {
  name: string;
  before?: Value;
  after?: Value;
  isKey: boolean;
  /** As `changed` in a condition, for an update. */
  changed: boolean;
}

/** The fields of both records: the key in its order, then the others by name. */
export function compare(event: Event): Field[] {
  const [befores, afters] = [fieldsOf(event.before), fieldsOf(event.after)];
  const names = new Set([...event.keyFields, ...[...befores.keys(), ...afters.keys()].sort()]);
  return [...names].flatMap((name) => {
    const [before, after] = [befores.get(name), afters.get(name)];
    const differs = after !== undefined && (before === undefined || essence(before) !== essence(after));
    const changed = event.operation === Operation.UPDATE && differs;
    return (before ?? after) ? [{ name, before, after, isKey: event.keyFields.includes(name), changed }] : [];
  });
}

/** The values that name the event's record. */
export function keyValues(event: Event): string[] {
  const [befores, afters] = [fieldsOf(event.before), fieldsOf(event.after)];
  const values = event.keyFields.flatMap((name) => afters.get(name) ?? befores.get(name) ?? []).map(showValue);
  return values.length > 0 || event.orderingKey === "" ? values : [event.orderingKey];
}

export function operationWord(operation: Operation): string {
  return (Operation[operation] as string | undefined)?.toLowerCase() ?? "unknown";
}

export const OPERATIONS = Object.values(Operation).filter(
  (operation): operation is Operation => typeof operation === "number" && operation !== Operation.UNSPECIFIED,
);
