import { type Fields, type HubEvent, OPERATIONS, type Origin, type Value } from "../event.js";
import { Decimal } from "../values/decimal.js";
import { Json } from "../values/json.js";
import { Timestamp } from "../values/timestamp.js";
import { EVENT, MAP_ENTRY, ORIGIN, TIME, VALUE } from "./keys.js";
import { Reader } from "./reader.js";

const SHORT_TEXT = 64;
/** A slice of a string can keep the whole of it in memory, so only small events are sliced. */
const SLICED_EVENT = 8192;

/** A string that has been a property's name before is a faster one, and names tend to come in the same order. */
interface Name {
  text: string;
  /** In bytes. */
  size: number;
  /** The slot of the name that last came after this one. */
  next: number;
}

/** Recent names, by a hash of their bytes. */
const names = Array.from({ length: 4096 }, (): Name => ({ text: "", size: 0, next: 0 }));
/** The bytes of each slot's name, which are faster to compare than its characters. */
const spellings = new Uint8Array(names.length * SHORT_TEXT);
let lastName = names[0] as Name;

/** V8 gives a constructor's objects a fast layout, where `Object.create(null)` makes a hash table. */
// eslint-disable-next-line @typescript-eslint/no-extraneous-class
const Blank = class Fields {};

function newRecord(): Fields {
  return Object.setPrototypeOf(new Blank(), null) as Fields;
}

/** Cuts short ASCII texts from one string, which saves a call into Node's native code for each. */
class EventReader extends Reader {
  declare private readonly start: number;
  declare private readonly latin1: string | undefined;

  constructor(buffer: Buffer, at: number, end: number) {
    super(buffer, at, end);
    this.start = at;
    this.latin1 = end - at <= SLICED_EVENT ? buffer.toString("latin1", at, end) : undefined;
  }

  override text(): string {
    const end = this.contentEnd();
    const { buffer, at } = this;
    this.at = end;
    if (this.latin1 !== undefined && end - at <= SHORT_TEXT) {
      let bits = 0;
      for (let index = at; index < end; index++) bits |= buffer[index] as number;
      if (bits < 0x80) return this.latin1.slice(at - this.start, end - this.start);
    }
    return buffer.toString("utf8", at, end);
  }

  name(): string {
    const end = this.contentEnd();
    const { buffer, at } = this;
    this.at = end;
    if (end - at > SHORT_TEXT) return buffer.toString("utf8", at, end);
    if (!spells(buffer, at, end, lastName.next)) {
      let slot = 0;
      for (let index = at; index < end; index++) slot = (slot * 31 + (buffer[index] as number)) & (names.length - 1);
      if (!spells(buffer, at, end, slot)) remember(buffer, at, end, slot);
      lastName.next = slot;
    }
    lastName = names[lastName.next] as Name;
    return lastName.text;
  }
}

function spells(buffer: Buffer, at: number, end: number, slot: number): boolean {
  if ((names[slot] as Name).size !== end - at) return false;
  for (let known = slot * SHORT_TEXT; at < end; at++, known++) if (spellings[known] !== buffer[at]) return false;
  return true;
}

function remember(buffer: Buffer, at: number, end: number, slot: number): void {
  const name = names[slot] as Name;
  name.text = buffer.toString("utf8", at, end);
  name.size = buffer.copy(spellings, slot * SHORT_TEXT, at, end);
}

/** Decodes an event. As protobuf has it, the last of a repeated scalar counts and repeated messages merge. */
export function readEvent({ buffer, at, end }: Reader): HubEvent {
  const input = new EventReader(buffer, at, end);
  const before = newRecord();
  const after = newRecord();
  const event: HubEvent = { publisher: "", name: "", operation: "create", before, after, keyFields: [] };
  let operation = 0;
  let time: Time | undefined;
  let ttl: Time | undefined;
  while (input.at < end) {
    const key = input.uint32();
    if (key === EVENT.before) readField(input, before);
    else if (key === EVENT.after) readField(input, after);
    else if (key === EVENT.publisher) event.publisher = input.name();
    else if (key === EVENT.name) event.name = input.name();
    else if (key === EVENT.operation) operation = input.uint32();
    else if (key === EVENT.keyFields) event.keyFields.push(input.name());
    else if (key === EVENT.id) event.id = input.text();
    else if (key === EVENT.time) time = readTime(input, time);
    else if (key === EVENT.origin) readOrigin(input, (event.origin ??= {}));
    else if (key === EVENT.company) event.company = input.text();
    else if (key === EVENT.division) event.division = input.text();
    else if (key === EVENT.attributes) readAttribute(input, (event.attributes ??= Object.create(null) as Attributes));
    else if (key === EVENT.payload) event.payload = input.bytes();
    else if (key === EVENT.contentType) event.contentType = input.text();
    else if (key === EVENT.orderingKey) event.orderingKey = input.text();
    else if (key === EVENT.priority) event.priority = input.uint32();
    else if (key === EVENT.ttlMs) ttl = readTime(input, ttl);
    else input.skip(key);
  }
  event.operation = OPERATIONS[operation - 1] ?? unknown(`the operation ${operation}`);
  if (time) event.time = new Timestamp(time.seconds, time.nanos);
  if (ttl) event.ttlMs = ttl.seconds * 1000 + ttl.nanos / 1e6;
  return event;
}

export function readTimestamp(input: Reader): Timestamp {
  const { seconds, nanos } = readTime(input);
  return new Timestamp(seconds, nanos);
}

type Attributes = Record<string, string>;

interface Time {
  seconds: number;
  nanos: number;
}

function readField(input: EventReader, record: Fields): void {
  let name = "";
  let value: Value | undefined;
  for (const end = input.contentEnd(); input.at < end;) {
    const key = input.uint32();
    if (key === MAP_ENTRY.key) name = input.name();
    else if (key === MAP_ENTRY.value) value = readValue(input, value);
    else input.skip(key);
  }
  record[name] = value === undefined ? unknown(`the kind of value in ${JSON.stringify(name)}`) : value;
}

function readValue(input: EventReader, earlier: Value | undefined): Value | undefined {
  // The hub checks only the value that counts, so one that a later one replaces need not be valid.
  let kind = 0;
  let value: Value | Time | undefined = earlier;
  for (const end = input.contentEnd(); input.at < end;) {
    const key = input.uint32();
    if (key === VALUE.string || key === VALUE.decimal || key === VALUE.json) value = input.text();
    else if (key === VALUE.int) value = unzigzag(input.varint());
    else if (key === VALUE.double) value = input.double();
    else if (key === VALUE.bool) value = input.varint() > 0;
    else if (key === VALUE.bytes) value = input.bytes();
    else if (key === VALUE.timestamp) {
      value = readTime(input, kind === key || value instanceof Timestamp ? (value as Time) : undefined);
    } else {
      input.skip(key);
      if (key !== VALUE.null) continue;
      value = null;
    }
    kind = key;
  }
  if (kind === VALUE.decimal) return new Decimal(value as string);
  if (kind === VALUE.json) return new Json(value as string);
  if (kind === VALUE.timestamp) return new Timestamp((value as Time).seconds, (value as Time).nanos);
  return value as Value | undefined;
}

function unzigzag(value: number | bigint): bigint {
  if (typeof value === "bigint") return (value >> 1n) ^ -(value & 1n);
  return BigInt(value & 1 ? -(value + 1) / 2 : value / 2);
}

function readTime(input: Reader, earlier?: Time): Time {
  let seconds = earlier?.seconds ?? 0;
  let nanos = earlier?.nanos ?? 0;
  for (const end = input.contentEnd(); input.at < end;) {
    const key = input.uint32();
    if (key === TIME.seconds) {
      const unsigned = input.varint();
      seconds = typeof unsigned === "number" ? unsigned : Number(BigInt.asIntN(64, unsigned));
    } else if (key === TIME.nanos) nanos = input.uint32();
    else input.skip(key);
  }
  return { seconds, nanos };
}

function readAttribute(input: EventReader, attributes: Attributes): void {
  let name = "";
  let value = "";
  for (const end = input.contentEnd(); input.at < end;) {
    const key = input.uint32();
    if (key === MAP_ENTRY.key) name = input.name();
    else if (key === MAP_ENTRY.value) value = input.text();
    else input.skip(key);
  }
  attributes[name] = value;
}

function readOrigin(input: EventReader, origin: Origin): void {
  for (const end = input.contentEnd(); input.at < end;) {
    const key = input.uint32();
    if (key === ORIGIN.program) origin.program = input.text();
    else if (key === ORIGIN.initialProgram) origin.initialProgram = input.text();
    else if (key === ORIGIN.user) origin.user = input.text();
    else if (key === ORIGIN.transaction) origin.transaction = input.text();
    else input.skip(key);
  }
}

function unknown(what: string): never {
  throw new Error(`this client does not know ${what}; upgrade the changehub package`);
}
