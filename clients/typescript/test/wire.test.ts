// Holds the hand-written codec against the generated one.
import assert from "node:assert/strict";
import { test } from "node:test";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { OPERATIONS } from "../src/event.js";
import { Delivery } from "../src/delivery.js";
import * as proto from "../src/gen/index.js";
import { Decimal, type Fields, type HubEvent, Json, type NewEvent, Timestamp, type Value } from "../src/index.js";
import { readEvent } from "../src/wire/decode.js";
import { writeEvent } from "../src/wire/encode.js";
import * as keys from "../src/wire/keys.js";
import { Reader } from "../src/wire/reader.js";
import { Writer } from "../src/wire/writer.js";
import { order, range, seeded } from "./support.js";

function encode(event: NewEvent): Buffer {
  const out = new Writer();
  writeEvent(out, event);
  return out.take();
}

function decode(bytes: Uint8Array | number[]): HubEvent {
  return readEvent(new Reader(Buffer.from(bytes)));
}

function bare<T>(entries: [string, T][]): Record<string, T> {
  return Object.setPrototypeOf(Object.fromEntries(entries), null) as Record<string, T>;
}

function generatedValue(value: Value): proto.Value["kind"] {
  if (value === null) return { case: "nullValue", value: 0 };
  if (typeof value === "boolean") return { case: "boolValue", value };
  if (typeof value === "bigint") return { case: "intValue", value };
  if (typeof value === "number") return { case: "doubleValue", value };
  if (typeof value === "string") return { case: "stringValue", value };
  if (value instanceof Decimal) return { case: "decimalValue", value: value.text };
  if (value instanceof Json) return { case: "jsonValue", value: value.text };
  if (!(value instanceof Timestamp)) return { case: "bytesValue", value };
  const time = { $typeName: "google.protobuf.Timestamp" as const, seconds: BigInt(value.seconds), nanos: value.nanos };
  return { case: "timestampValue", value: time };
}

test("it knows every field of the messages that it reads and writes", () => {
  for (const [schema, known] of [
    [proto.EventSchema, keys.EVENT],
    [proto.OriginSchema, keys.ORIGIN],
    [proto.ValueSchema, keys.VALUE],
    [proto.DeliverySchema, keys.DELIVERY],
    [proto.EntrySchema, keys.ENTRY],
  ] as const) {
    const numbers = Object.values<number>(known).map((key) => key >> 3);
    assert.deepEqual(new Set(numbers), new Set(schema.fields.map(({ number }) => number)), schema.name);
  }
  const words = proto.OperationSchema.values.map(({ localName }) => localName.toLowerCase());
  assert.deepEqual(OPERATIONS, words.slice(1));
});

test("random events are written and read as the generated code does", (t) => {
  const random = seeded(t);
  const pick = <T>(choices: readonly T[]) => choices[random(choices.length)] as T;
  const length = () => pick([0, 3, 9, 60, 120, random(30) ? 1 : 16_370]) + random(12);
  const text = () => pick(["a", "Z_", "\0", "é", "€", "😀"]).repeat(length()) + String(random(1000));
  const int = () => BigInt.asIntN(64, pick([1n, -1n]) * (1n << BigInt(random(64))) + BigInt(random(3) - 1));
  const time = () => new Timestamp((random(2 ** 31) - 2 ** 29) * pick([0, 1, 100]), pick([0, random(1e9)]));
  const bytes = () => Uint8Array.from({ length: length() }, () => random(256));
  const value = pick.bind(null, [
    ...[text, int, time, bytes],
    () => pick([null, true, false, NaN, -0, Infinity, 5e-324, random(1e6) / 7]),
    () => new Decimal(`${int()}.50`),
    () => new Json(JSON.stringify([text()])),
  ]) as () => () => Value;
  const record = () => bare(range(1, random(8)).map((): [string, Value] => [text(), value()()]));
  const generated = (fields: Fields) =>
    Object.fromEntries(Object.entries(fields).map(([name, field]) => [name, { kind: generatedValue(field) }]));

  for (let round = 0; round < 500; round++) {
    const [operation, when, ttlMs] = [random(OPERATIONS.length), time(), 1 + random(1e6)];
    const shared = {
      ...{ publisher: text(), name: text(), id: text(), company: text(), division: text(), contentType: text() },
      ...{ orderingKey: text(), keyFields: [text(), text()], priority: 1 + random(9), payload: Uint8Array.of(1, 0) },
      origin: { program: text(), initialProgram: text(), user: text(), transaction: text() },
    };
    const attributes: [string, string][] = [[text(), text()]];
    const [before, after] = [record(), record()];
    const native = { before, after, attributes: bare(attributes), time: when, ttlMs };
    const event: HubEvent = { ...shared, ...native, operation: OPERATIONS[operation] ?? assert.fail() };
    const expected = create(proto.EventSchema, {
      ...shared,
      ...{ before: generated(before), after: generated(after), attributes: Object.fromEntries(attributes) },
      operation: operation + 1,
      time: { seconds: BigInt(when.seconds), nanos: when.nanos },
      ttl: { seconds: BigInt(Math.floor(ttlMs / 1000)), nanos: (ttlMs % 1000) * 1e6 },
    });
    assert.deepEqual(fromBinary(proto.PublishRequestSchema, new Uint8Array(encode(event))).events, [expected]);
    assert.deepEqual(decode(toBinary(proto.EventSchema, expected)), event);
  }
});

test("names that push each other out of the cache are read as they were written", (t) => {
  const random = seeded(t);
  const name = () => Array.from({ length: random(5) }, () => ["a", "B", "é", "Ã", "©", "\0"][random(6)]).join("");
  for (let round = 0; round < 2000; round++) {
    const after = bare(range(1, 8).map((index): [string, Value] => ["x".repeat(random(2) * 60) + name(), index]));
    const request = new Reader(encode({ publisher: "shop", name: "orders", operation: "create", after }));
    request.uint32();
    assert.deepEqual(readEvent(request.nested()).after, after);
  }
});

test("it reads encodings that are valid and unusual", () => {
  const sized = (key: number, ...content: number[]) => [key, content.length, ...content];
  const field = (name: string, ...values: number[][]) =>
    sized(0x2a, ...values.flatMap((value) => sized(0x12, ...value)), ...sized(0x0a, ...Buffer.from(name)));
  const event = decode([
    ...[0x18, 0x81, 0x80, 0x00],
    // Unknown fields: a group that holds a varint, and a fixed32.
    ...[0xa3, 0x06, 0x08, 0x01, 0xa4, 0x06, 0xad, 0x06, 1, 2, 3, 4],
    ...field("replaced", [...sized(0x3a, 0x78), 0x18, 0x02]),
    ...field("merged", sized(0x42, 0x08, 0x05), sized(0x42, 0x10, 0x07)),
    ...field("twice", [0x10, 0x01]),
    ...field("twice", [0x08, 0x00], []),
    ...field("\ufeffa", sized(0x2a, ...Buffer.from("\ufeffb"))),
  ]);
  assert.equal(event.operation, "create");
  assert.deepEqual(
    { ...event.after },
    { replaced: 1n, merged: new Timestamp(5, 7), twice: null, "\ufeffa": "\ufeffb" },
  );
  assert.throws(() => decode([0x18, 0x01, ...field("new", [0x50, 0x01])]), /kind of value in "new"; upgrade/);
  assert.throws(() => decode([0x18, 0x01, 0x0a, 0x05, 0x61]), /not valid protobuf/);
});

test("what cannot be sent exactly is refused, and leaves nothing behind", () => {
  const loop: unknown[] = [];
  loop.push(loop);
  for (const [parts, message] of [
    [{ after: { n: 2n ** 63n } }, /after\["n"\]: it does not fit/],
    [{ after: { n: -(2n ** 63n) - 1n } }, /does not fit/],
    [{ before: { s: "a\ud800" } }, /before\["s"\].*surrogate/],
    [{ after: { "\udc00": 1 } }, /surrogate/],
    [{ after: { m: new Map() } }, /type Map/],
    [{ after: { a: new Int32Array(1) } }, /type Int32Array/],
    [{ after: { d: new Date(NaN) } }, /Date is invalid/],
    [{ after: { j: [NaN] } }, /JSON cannot hold NaN/],
    [{ after: { j: [undefined] } }, /type undefined/],
    [{ after: { j: { set: new Set() } } }, /type Set/],
    [{ after: { j: loop } }, /holds itself/],
    [{ after: new Map([["id", 1]]) }, /after: it is of type Map/],
    [{ key_fields: ["id"] }, /key_fields: an event has no such part.*keyFields/],
    [{ keyFields: "id" }, /an array of names/],
    [{ origin: { usr: "x" } }, /no part "usr"/],
    [{ attributes: { n: 1 } }, /attributes\["n"\].*a string/],
    [{ operation: "upsert" }, /one of create/],
    [{ priority: 1.5 }, /whole number/],
    [{ ttlMs: 0 }, /above zero/],
  ] as const) {
    const out = new Writer();
    writeEvent(out, order(1));
    assert.throws(() => writeEvent(out, { ...order(2), ...parts } as NewEvent), { name: "TypeError", message });
    assert.deepEqual(out.take(), encode(order(1)));
  }
});

test("a delivery's numbers keep all 64 bits", () => {
  const numbers = {
    offset: 2n ** 53n + 1n,
    sequence: 2n ** 64n - 1n,
    journal: 2n ** 63n + 5n,
    lease: 2n ** 60n + 1n,
    attempt: 3,
    requeues: 2,
  };
  const bytes = toBinary(
    proto.DeliverySchema,
    create(proto.DeliverySchema, { ...numbers, acceptTime: { seconds: 9n, nanos: 8 } }),
  );
  const { offset, sequence, journal, lease, attempt, requeues, acceptTime } = new Delivery(
    new Reader(Buffer.from(bytes)),
  );
  assert.deepEqual({ offset, sequence, journal, lease, attempt, requeues }, numbers);
  assert.deepEqual(acceptTime, new Timestamp(9, 8));
});
