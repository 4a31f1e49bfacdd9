import { changedFields, type HubEvent } from "./event.js";
import { Timestamp } from "./values/timestamp.js";
import { readEvent, readTimestamp } from "./wire/decode.js";
import { DELIVERY } from "./wire/keys.js";
import { Reader } from "./wire/reader.js";

const UNKNOWN_TIME = new Timestamp(0);

/** An event in a subscriber's journal. A repeat has the same `journal`, `offset` and `requeues`. */
export class Delivery {
  /** Its place in this subscriber's journal, from 1. */
  readonly offset: bigint = 0n;
  /** Its place among all of the tenant's events. */
  readonly sequence: bigint = 0n;
  /** 1, plus its failures so far. */
  readonly attempt: number = 0;
  readonly acceptTime: Timestamp = UNKNOWN_TIME;
  /** Names the journal. It changes when the subscriber is made anew, since offsets then start again. */
  readonly journal: bigint = 0n;
  /** How often an operator has put it back, by a redrive or a replay. */
  readonly requeues: number = 0;
  /** @internal */
  readonly lease: bigint = 0n;
  readonly #encoded: Reader;
  #event: HubEvent | undefined;

  /** @internal */
  constructor({ buffer, at, end }: Reader) {
    const input = new Reader(buffer, at, end);
    let encoded;
    while (input.at < input.end) {
      const key = input.uint32();
      if (key === DELIVERY.offset) this.offset = input.uint64();
      else if (key === DELIVERY.sequence) this.sequence = input.uint64();
      else if (key === DELIVERY.event) encoded = input.nested();
      else if (key === DELIVERY.attempt) this.attempt = input.uint32();
      else if (key === DELIVERY.acceptTime) this.acceptTime = readTimestamp(input);
      else if (key === DELIVERY.lease) this.lease = input.uint64();
      else if (key === DELIVERY.journal) this.journal = input.fixed64();
      else if (key === DELIVERY.requeues) this.requeues = input.uint32();
      else input.skip(key);
    }
    this.#encoded = encoded ?? new Reader(Buffer.alloc(0));
  }

  /** Decoded when it is first read. */
  get event(): HubEvent {
    return (this.#event ??= readEvent(this.#encoded));
  }

  /** The fields that an update's `after` has, and its `before` lacks or has otherwise. Numbers compare by value. */
  get changed(): string[] {
    return changedFields(this.event);
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](): object {
    const { offset, sequence, attempt, acceptTime, journal, requeues, event } = this;
    return { offset, sequence, attempt, acceptTime, journal, requeues, event };
  }
}
