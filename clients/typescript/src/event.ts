import { canonical, Decimal } from "./values/decimal.js";
import { Json, type NewJsonContainer } from "./values/json.js";
import { Timestamp } from "./values/timestamp.js";

/** In the order of the protocol's numbers, from 1. */
export const OPERATIONS = [
  "create",
  "update",
  "delete",
  "start",
  "exit",
  "fail",
  "request",
  "response",
  "load",
  "truncate",
] as const;

export type Operation = (typeof OPERATIONS)[number];

/** A field's value. A `bigint` is an int, and a `number` is always a double. */
export type Value = null | boolean | bigint | number | string | Uint8Array | Decimal | Timestamp | Json;

/** A `Date` is sent as a timestamp, and an array or plain object as JSON. */
export type NewValue = Value | Date | NewJsonContainer;

/** A record. It has no prototype, so every name is data, and a field that is absent is `undefined`. */
export type Fields = Record<string, Value>;

/** What caused an event. */
export interface Origin {
  program?: string | undefined;
  /** The program that started the whole process. */
  initialProgram?: string | undefined;
  user?: string | undefined;
  /** Shared by the events of one database transaction. */
  transaction?: string | undefined;
}

/** An event to publish. */
export interface NewEvent {
  /** The system that it happened in. */
  publisher: string;
  /** The table or program that it happened to. */
  name: string;
  operation: Operation;
  /** The record before the change. A field that is `undefined` is absent, which differs from `null`. */
  before?: Readonly<Record<string, NewValue | undefined>> | undefined;
  after?: Readonly<Record<string, NewValue | undefined>> | undefined;
  /** The primary key's fields, in key order. */
  keyFields?: readonly string[] | undefined;
  /** A repeat of publisher and id within the hub's deduplication window is not delivered again. */
  id?: string | undefined;
  time?: Timestamp | Date | undefined;
  origin?: Origin | undefined;
  company?: string | undefined;
  division?: string | undefined;
  /** Free metadata, such as `traceparent`. */
  attributes?: Readonly<Record<string, string | undefined>> | undefined;
  /** A body that the hub does not look into. */
  payload?: Uint8Array | undefined;
  contentType?: string | undefined;
  /** Stands in for the name and primary key under per-key ordering. */
  orderingKey?: string | undefined;
  /** 1 is the most urgent and 9 the least. */
  priority?: number | undefined;
  /** How long after acceptance it is still worth delivering. */
  ttlMs?: number | undefined;
}

/** An event as it is received. It can be published again. */
export interface HubEvent extends NewEvent {
  before: Fields;
  after: Fields;
  keyFields: string[];
  time?: Timestamp;
  attributes?: Record<string, string>;
}

export function changedFields({ operation, before, after }: HubEvent): string[] {
  return operation === "update" ? Object.keys(after).filter((name) => !sameValue(before[name], after[name])) : [];
}

function sameValue(a: Value | undefined, b: Value | undefined): boolean {
  if (a === b) return true;
  if (a instanceof Uint8Array) return b instanceof Uint8Array && Buffer.compare(a, b) === 0;
  if (a instanceof Timestamp) return b instanceof Timestamp && a.compare(b) === 0;
  if (a instanceof Json) return b instanceof Json && a.text === b.text;
  if (!isNumber(a) || !isNumber(b)) return false;
  return a.toString() === b.toString() || (isFinite(a) && isFinite(b) && canonical(String(a)) === canonical(String(b)));
}

function isNumber(value: Value | undefined): value is number | bigint | Decimal {
  return typeof value === "number" || typeof value === "bigint" || value instanceof Decimal;
}

function isFinite(value: number | bigint | Decimal): boolean {
  return typeof value !== "number" || Number.isFinite(value);
}
