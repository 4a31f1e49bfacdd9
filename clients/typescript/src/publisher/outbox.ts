import { randomUUID } from "node:crypto";
import { encode } from "../connection.js";
import type { NewEvent } from "../event.js";
import { PublishRequestSchema } from "../gen/index.js";
import { writeEvent } from "../wire/encode.js";
import { Reader } from "../wire/reader.js";
import { Writer } from "../wire/writer.js";

/** A request is full once it reaches either of these. */
const REQUEST_BYTES = 512 << 10;
const REQUEST_EVENTS = 8192;
/** A request that is not full goes out only while fewer than this are unanswered, so requests grow under load. */
const EAGER_REQUESTS = 8;

/** Unless the hub refuses it, a batch that was sent keeps its events and its number, so sending it again is safe. */
interface Batch {
  encoded: Buffer;
  /** Skipped events leave gaps in these. */
  indexes: number[];
}

/** The events that are published and not yet answered, as numbered requests. No I/O happens here. */
export class Outbox {
  #producer = randomUUID();
  /** The number of the first sealed batch. */
  #firstNumber = 1;
  #sealed: Batch[] = [];
  #sealedBytes = 0;
  /** How many of the sealed batches have gone out on the current stream. */
  #sent = 0;
  /** The most that may have. It starts small after a failure, so that a full hub is not sent everything again. */
  #window = Infinity;
  /** Lowered when a subscriber's limits cannot take a whole request. */
  #requestEvents = REQUEST_EVENTS;
  readonly #open = new Writer();
  #openIndexes: number[] = [];

  get bytes(): number {
    return this.#sealedBytes + this.#open.length;
  }

  /** The indexes of the events in the oldest request. */
  get oldest(): readonly number[] {
    return this.#sealed[0]?.indexes ?? this.#openIndexes;
  }

  push(event: NewEvent, index: number): void {
    writeEvent(this.#open, event);
    if (this.#openIndexes.push(index) >= REQUEST_EVENTS || this.#open.length >= REQUEST_BYTES) this.#seal();
  }

  nextRequest(): Buffer | undefined {
    if (this.#sent >= this.#window) return undefined;
    if (this.#sent === this.#sealed.length && this.#sent < EAGER_REQUESTS) this.#seal();
    let batch = this.#sealed[this.#sent];
    if (!batch) return undefined;
    if (batch.indexes.length > this.#requestEvents) {
      batch = splitOff(batch, this.#requestEvents);
      this.#sealed.splice(this.#sent, 0, batch);
    }
    const numbering = { producerId: this.#producer, producerSequence: BigInt(this.#firstNumber + this.#sent++) };
    return Buffer.concat([batch.encoded, encode(PublishRequestSchema, numbering)]);
  }

  /** The hub answers in the order sent, so this is for the oldest request. Returns how many events it had. */
  answered(): number {
    const batch = this.#sent > 0 && this.#sealed.shift();
    if (!batch) throw new Error("it answers no request");
    this.#sent--;
    this.#window++;
    this.#firstNumber++;
    this.#sealedBytes -= batch.encoded.length;
    return batch.indexes.length;
  }

  /** The stream is gone: all that is unanswered goes out again. */
  rewind(): void {
    this.#sent = 0;
    this.#window = 1;
  }

  /** Goes on as a new producer. Returns false if this one has had no answer, so that there was nothing to forget. */
  renumber(): boolean {
    const hadAnswer = this.#firstNumber > 1;
    this.#producer = randomUUID();
    this.#firstNumber = 1;
    return hadAnswer;
  }

  /** The oldest request was refused for its size: it and all later ones go in smaller requests. */
  halveRequests(): void {
    this.#requestEvents = Math.ceil(this.oldest.length / 2);
    // Under the old numbers, other contents may still be on their way over a lost stream.
    this.renumber();
  }

  /** Drops all but the first `keep` events of the oldest request. */
  cut(keep: number): void {
    const oldest = this.#sealed[0];
    this.#sealed = oldest && keep > 0 ? [splitOff(oldest, keep)] : [];
    this.#sealedBytes = this.#sealed[0]?.encoded.length ?? 0;
    this.#open.take();
    this.#openIndexes = [];
    this.renumber();
  }

  #seal(): void {
    if (this.#openIndexes.length === 0) return;
    this.#sealedBytes += this.#open.length;
    this.#sealed.push({ encoded: this.#open.take(), indexes: this.#openIndexes });
    this.#openIndexes = [];
  }
}

/** Takes the first so many events off a batch. */
function splitOff(batch: Batch, events: number): Batch {
  const reader = new Reader(batch.encoded);
  for (let passed = 0; passed < events; passed++) reader.skip(reader.uint32());
  const encoded = batch.encoded.subarray(0, reader.at);
  batch.encoded = batch.encoded.subarray(reader.at);
  return { encoded, indexes: batch.indexes.splice(0, events) };
}
