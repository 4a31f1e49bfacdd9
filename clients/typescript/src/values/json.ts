import { Decimal } from "./decimal.js";
import { isPlain, typeName } from "./plain.js";

const NESTING = 64;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** JSON as it is read: a whole number is a bigint, and any other a Decimal. */
export type JsonValue = null | boolean | string | bigint | Decimal | JsonValue[] | { [key: string]: JsonValue };

/** What can be written as JSON. */
export type NewJsonValue = null | boolean | string | number | bigint | Decimal | Json | NewJsonContainer;
export type NewJsonContainer = readonly NewJsonValue[] | { readonly [key: string]: NewJsonValue | undefined };

/** A JSON array or object, kept as text so that no number loses a digit. */
export class Json {
  readonly text: string;

  constructor(text: string) {
    if (typeof text !== "string" || !/^\s*[[{]/.test(text)) {
      throw new TypeError("a Json is made from the text of an array or object; send a scalar as its own kind");
    }
    JSON.parse(text);
    this.text = text;
  }

  /** Reads it with exact numbers. `JSON.parse(json.text)` reads them as doubles. */
  parse(): JsonValue[] | { [key: string]: JsonValue } {
    // Node 20 does not show a reviver a number's text, so each number passes through as its place in a list.
    const numbers: string[] = [];
    const numbered = this.text.replace(STRING_OR_NUMBER, (token) =>
      token.startsWith('"') ? token : String(numbers.push(token) - 1),
    );
    return JSON.parse(numbered, (_, value: unknown) => {
      const text = typeof value === "number" ? numbers[value] : undefined;
      if (text === undefined) return value;
      return /^-0|[.eE]/.test(text) ? new Decimal(text) : BigInt(text);
    }) as JsonValue[] | { [key: string]: JsonValue };
  }

  toString(): string {
    return this.text;
  }
}

/** As `JSON.stringify`, but it writes exact numbers and refuses what that would alter or drop. */
export function stringify(value: unknown, depth = 0): string {
  if (typeof value === "string") {
    if (!value.isWellFormed()) throw new TypeError("its text has half of a surrogate pair, which UTF-8 cannot hold");
    return JSON.stringify(value);
  }
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return String(value);
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw new TypeError(`JSON cannot hold ${value}; send it as text or null`);
    return Object.is(value, -0) ? "-0" : String(value);
  }
  if (value instanceof Decimal || value instanceof Json) return value.text;
  if (depth === NESTING) throw new TypeError(`it nests over ${NESTING} deep, or holds itself; flatten it`);
  if (Array.isArray(value)) return `[${Array.from(value, (item) => stringify(item, depth + 1)).join(",")}]`;
  if (!isPlain(value)) throw new TypeError(`JSON cannot hold a value of type ${typeName(value)}; convert it to text`);
  const members = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${members.map(([key, item]) => `${stringify(key)}:${stringify(item, depth + 1)}`).join(",")}}`;
}
