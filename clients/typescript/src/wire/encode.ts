import { types } from "node:util";
import { type NewEvent, OPERATIONS } from "../event.js";
import { Decimal } from "../values/decimal.js";
import { Json, stringify } from "../values/json.js";
import { isPlain, typeName } from "../values/plain.js";
import { Timestamp } from "../values/timestamp.js";
import { EVENT, MAP_ENTRY, ORIGIN, PUBLISH_REQUEST, TIME, VALUE } from "./keys.js";
import type { Writer } from "./writer.js";

const LONGEST_TTL_MS = 315_576_000_000_000;

/**
 * Appends an event to a `PublishRequest`, or throws a TypeError and appends nothing. It checks only that the event can
 * be sent exactly: which events are valid is for the hub to say.
 */
export function writeEvent(out: Writer, event: NewEvent): void {
  const rollback = out.length;
  let path = "the event";
  try {
    const parts = plain(event);
    const start = out.begin(PUBLISH_REQUEST.events);
    for (const part of Object.keys(parts)) {
      const value = parts[part];
      path = part;
      if (value !== undefined) writePart(out, part, value);
    }
    out.end(start);
  } catch (error) {
    out.length = rollback;
    const member = error instanceof MemberError ? `[${JSON.stringify(error.member)}]` : "";
    throw new TypeError(`cannot publish ${path}${member}: ${(error as Error).message}`, { cause: error });
  }
}

class MemberError extends Error {
  constructor(
    readonly member: string,
    cause: unknown,
  ) {
    super((cause as Error).message, { cause });
  }
}

function writePart(out: Writer, part: string, value: unknown): void {
  switch (part) {
    case "publisher":
    case "name":
    case "id":
    case "company":
    case "division":
    case "contentType":
    case "orderingKey":
      out.text(EVENT[part], text(value));
      break;
    case "operation": {
      const index = (OPERATIONS as readonly unknown[]).indexOf(value);
      if (index < 0) throw new TypeError(`it must be one of ${OPERATIONS.join(", ")}`);
      out.uint(EVENT.operation, index + 1);
      break;
    }
    case "before":
    case "after":
      writeMap(out, EVENT[part], plain(value), writeValue);
      break;
    case "attributes":
      writeMap(out, EVENT.attributes, plain(value), writeAttribute);
      break;
    case "keyFields":
      if (!Array.isArray(value)) throw expected("an array of names", value);
      for (const name of value) out.text(EVENT.keyFields, text(name));
      break;
    case "time":
      if (!(value instanceof Timestamp || types.isDate(value))) throw expected("a Timestamp or a Date", value);
      writeTime(out, EVENT.time, value instanceof Timestamp ? value : Timestamp.from(value));
      break;
    case "origin":
      writeOrigin(out, plain(value));
      break;
    case "payload":
      if (!types.isUint8Array(value)) throw expected("a Uint8Array", value);
      out.bytes(EVENT.payload, value);
      break;
    case "priority":
      if (typeof value !== "number" || value >>> 0 !== value) throw new TypeError("it must be a whole number, 1 to 9");
      out.uint(EVENT.priority, value);
      break;
    case "ttlMs":
      if (typeof value !== "number" || !(value > 0 && value <= LONGEST_TTL_MS)) {
        throw new TypeError("it must be a number above zero and within 10,000 years; leave it out for no expiry");
      }
      writeTime(out, EVENT.ttlMs, {
        seconds: Math.floor(value / 1000),
        nanos: Math.min(Math.round((value % 1000) * 1e6), 999_999_999),
      });
      break;
    default:
      throw new TypeError(`an event has no such part; its parts are ${Object.keys(EVENT).join(", ")}`);
  }
}

function writeMap(out: Writer, key: number, map: Record<string, unknown>, write: typeof writeValue): void {
  for (const name of Object.keys(map)) {
    const value = map[name];
    if (value === undefined) continue;
    try {
      const start = out.begin(key);
      out.text(MAP_ENTRY.key, name);
      write(out, value);
      out.end(start);
    } catch (error) {
      throw new MemberError(name, error);
    }
  }
}

function writeAttribute(out: Writer, value: unknown): void {
  out.text(MAP_ENTRY.value, text(value));
}

function writeValue(out: Writer, value: unknown): void {
  const start = out.begin(MAP_ENTRY.value);
  if (typeof value === "string") out.text(VALUE.string, value);
  else if (typeof value === "bigint") writeInt(out, value);
  else if (typeof value === "number") out.double(VALUE.double, value);
  else if (typeof value === "boolean") out.uint(VALUE.bool, Number(value));
  else if (value === null) out.uint(VALUE.null, 0);
  else if (value instanceof Decimal) out.text(VALUE.decimal, value.text);
  else if (value instanceof Timestamp) writeTime(out, VALUE.timestamp, value);
  else if (value instanceof Json) out.text(VALUE.json, value.text);
  else if (types.isDate(value)) writeTime(out, VALUE.timestamp, Timestamp.from(value));
  else if (types.isUint8Array(value)) out.bytes(VALUE.bytes, value);
  else if (Array.isArray(value) || isPlain(value)) out.text(VALUE.json, stringify(value));
  else {
    const kinds =
      "null, a boolean, bigint, number, string, Uint8Array, Decimal, Timestamp, Date, Json, array or plain object";
    throw expected(kinds, value);
  }
  out.end(start);
}

function writeInt(out: Writer, value: bigint): void {
  const near = Number(value);
  if (Math.abs(near) < 2 ** 52) out.uint(VALUE.int, near < 0 ? -2 * near - 1 : 2 * near);
  else if (BigInt.asIntN(64, value) === value) out.uint64(VALUE.int, (value << 1n) ^ (value >> 63n));
  else throw new TypeError("it does not fit a signed 64-bit int; send it as a Decimal");
}

function writeTime(out: Writer, key: number, { seconds, nanos }: { seconds: number; nanos: number }): void {
  const start = out.begin(key);
  if (seconds < 0) out.uint64(TIME.seconds, BigInt.asUintN(64, BigInt(seconds)));
  else if (seconds > 0) out.uint(TIME.seconds, seconds);
  if (nanos > 0) out.uint(TIME.nanos, nanos);
  out.end(start);
}

function writeOrigin(out: Writer, origin: Record<string, unknown>): void {
  const start = out.begin(EVENT.origin);
  for (const [part, value] of Object.entries(origin)) {
    if (!Object.hasOwn(ORIGIN, part)) {
      throw new TypeError(`it has no part ${JSON.stringify(part)}; its parts are ${Object.keys(ORIGIN).join(", ")}`);
    }
    if (value !== undefined) out.text(ORIGIN[part as keyof typeof ORIGIN], text(value));
  }
  out.end(start);
}

function text(value: unknown): string {
  if (typeof value !== "string") throw expected("a string", value);
  return value;
}

function plain(value: unknown): Record<string, unknown> {
  if (!isPlain(value)) throw expected("a plain object", value);
  return value;
}

function expected(what: string, value: unknown): TypeError {
  return new TypeError(`it is of type ${typeName(value)}, and must be ${what}`);
}
