import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { type Connection, encode, type Stream } from "../connection.js";
import { HubError } from "../errors.js";
import { type Attach, HubService, type SettlementSchema, SubscribeRequestSchema } from "../gen/index.js";
import { SETTLEMENT, SUBSCRIBE_REQUEST, SUBSCRIBE_RESPONSE } from "../wire/keys.js";
import { Reader } from "../wire/reader.js";
import { Writer } from "../wire/writer.js";
import { type Failure, type Outcome, Received } from "./outcome.js";

/** Keeps a settlement far below the hub's limit on a request. */
const LEASES_IN_A_SETTLEMENT = 16_384;
const REASON_BYTES = 4096;
const DEFAULT_ACK_DEADLINE_MS = 30_000;
/** The deadline may be shortened while the stream lasts, so extensions come at least this often. */
const LONGEST_EXTENSION_GAP_MS = 1000;

/** The deliveries that the caller is working on. */
interface Hand {
  deliveries: Received[];
  encoded: Reader[];
  /** Their leases have ended, by a rewind. */
  isStale: boolean;
  extendedMs: number;
}

/**
 * One stream of a consumer. It reads ahead of the caller, so that a rewind takes stale deliveries out of the inbox at
 * once. The stream's window bounds the inbox.
 */
export class Session {
  isAttached = false;
  end: { error: HubError | undefined } | undefined;
  /** Whether the hub has anything to confirm at the end. */
  hasSettled = false;
  readonly #stream: Stream;
  readonly #changed: () => void;
  readonly #maxExtensionMs: number;
  #isOrdered = true;
  /** After a reported failure on an ordered subscriber, until the rewind. */
  #isDropping = false;
  #isClosing = false;
  /** The next to be taken is last. They wait encoded, since objects that live long make the collector slow. */
  #next: Reader[] = [];
  /** These follow, in the order of their arrival. */
  #arrived: Reader[] = [];
  /** How many of the next come from a batch that failed, and so are handed out one at a time. */
  #suspects = 0;
  #hand: Hand | undefined;
  #acks: (number | bigint)[] = [];
  readonly #writer = new Writer();
  #extender: NodeJS.Timeout | undefined;

  constructor(connection: Connection, attach: Attach, maxExtensionMs: number, changed: () => void) {
    this.#changed = changed;
    this.#maxExtensionMs = maxExtensionMs;
    const request = encode(SubscribeRequestSchema, { request: { case: "attach", value: attach } });
    this.#stream = connection.open(HubService.method.subscribe, {
      headers: (headers) => this.#begin(headers),
      message: (message) => this.#receive(message),
      end: (error) => this.#finish(error),
    });
    this.#stream.write(request);
  }

  get hasDeliveries(): boolean {
    return this.#next.length + this.#arrived.length > 0;
  }

  /** Hands out at least one delivery, given `hasDeliveries`. They are held until `settle`. */
  take(most: number): Received[] {
    if (this.#suspects > 0) [most, this.#suspects] = [1, this.#suspects - 1];
    const encoded: Reader[] = [];
    while (encoded.length < most && this.hasDeliveries) {
      if (this.#next.length === 0) [this.#next, this.#arrived] = [this.#arrived.reverse(), this.#next];
      encoded.push(this.#next.pop() as Reader);
    }
    const deliveries = encoded.map((delivery) => new Received(delivery));
    this.#hand = { deliveries, encoded, isStale: false, extendedMs: 0 };
    return deliveries;
  }

  /** Settles what was taken. `fallback` is for deliveries without an outcome of their own; with none, they come again. */
  settle(fallback: Outcome | undefined): void {
    const hand = this.#hand;
    if (!hand) return;
    this.#hand = undefined;
    // To report the failure of a whole batch would use up the attempts of its healthy events.
    const culpritIsUnknown =
      typeof fallback === "object" && fallback.kind !== "unavailable" && hand.deliveries.length > 1;
    const left: Reader[] = [];
    for (const [index, delivery] of hand.deliveries.entries()) {
      delivery.isSettled = true;
      const outcome = delivery.outcome ?? (culpritIsUnknown ? undefined : fallback);
      if (!outcome || (this.#isOrdered && left.length > 0)) {
        left.push(hand.encoded[index] as Reader);
        continue;
      }
      this.hasSettled = true;
      if (hand.isStale || this.#isDropping || this.end) continue;
      if (outcome === "ack") this.#ack(delivery.lease);
      else this.#fail(BigInt(delivery.lease), outcome);
    }
    if (!culpritIsUnknown || hand.isStale || this.#isDropping || this.end) return;
    this.#suspects = left.length;
    for (const delivery of left.reverse()) this.#next.push(delivery);
  }

  /** Half-closes the stream, which the hub ends once the settlements are durable. */
  close(): void {
    this.settle(undefined);
    this.#sendAcks();
    this.#isClosing = true;
    this.#drop();
    if (!this.end) this.#stream.end();
  }

  abandon(cause: string): void {
    if (this.end) return;
    this.#stream.cancel();
    this.#finish(new HubError("DEADLINE_EXCEEDED", cause));
  }

  #begin(headers: Record<string, string>): void {
    this.#isOrdered = (headers["changehub-ordering"] ?? "ordered") === "ordered";
    const deadlineMs = Number(headers["changehub-ack-deadline-ms"]) || DEFAULT_ACK_DEADLINE_MS;
    const gapMs = Math.min(deadlineMs / 3, LONGEST_EXTENSION_GAP_MS);
    this.#extender = setInterval(() => {
      const hand = this.#hand;
      if (!hand || hand.isStale || hand.extendedMs >= this.#maxExtensionMs) return;
      hand.extendedMs += gapMs;
      // Only the oldest has a deadline running, but an operator may have removed the first ones.
      this.#send({ extend: hand.deliveries.slice(0, LEASES_IN_A_SETTLEMENT).map(({ lease }) => BigInt(lease)) });
    }, gapMs);
  }

  #receive(message: Buffer): void {
    const deliveries = [];
    let rewound = false;
    for (const input = new Reader(message); input.at < input.end;) {
      const key = input.uint32();
      if (key === SUBSCRIBE_RESPONSE.deliveries) deliveries.push(input.nested());
      else if (key === SUBSCRIBE_RESPONSE.rewound) rewound = input.uint32() !== 0;
      else input.skip(key);
    }
    if (rewound) {
      this.#drop();
      this.#isDropping = false;
      if (this.#hand) this.#hand.isStale = true;
    }
    if (!this.#isDropping && !this.#isClosing) for (const delivery of deliveries) this.#arrived.push(delivery);
    this.isAttached = true;
    this.#changed();
  }

  #finish(error: HubError | undefined): void {
    this.end = { error };
    this.#drop();
    clearInterval(this.#extender);
    this.#changed();
  }

  #drop(): void {
    this.#next = [];
    this.#arrived = [];
    this.#suspects = 0;
  }

  /** All that is acknowledged in one turn of the event loop shares a settlement. */
  #ack(lease: number | bigint): void {
    const waiting = this.#acks.push(lease);
    if (waiting === 1) setImmediate(() => this.#sendAcks());
    else if (waiting >= LEASES_IN_A_SETTLEMENT) this.#sendAcks();
  }

  #fail(lease: bigint, { kind, reason, delayMs }: Failure): void {
    // A failure ends the leases of an ordered stream, so earlier acknowledgements go first.
    this.#sendAcks();
    const { read } = new TextEncoder().encodeInto(reason, new Uint8Array(REASON_BYTES));
    const delay = delayMs === undefined ? undefined : durationFromMs(delayMs);
    this.#send({ [kind]: [{ lease, reason: reason.slice(0, read).toWellFormed(), delay }] });
    if (!this.#isOrdered) return;
    this.#isDropping = true;
    this.#drop();
  }

  #sendAcks(): void {
    const leases = this.#acks.splice(0);
    if (leases.length === 0 || this.end) return;
    const out = this.#writer;
    const start = out.begin(SUBSCRIBE_REQUEST.settle);
    for (const lease of leases) {
      if (typeof lease === "number") out.uint(SETTLEMENT.ack, lease);
      else out.uint64(SETTLEMENT.ack, lease);
    }
    out.end(start);
    this.#stream.write(out.take());
  }

  #send(settlement: MessageInitShape<typeof SettlementSchema>): void {
    if (this.end || this.#isClosing) return;
    this.#stream.write(encode(SubscribeRequestSchema, { request: { case: "settle", value: settlement } }));
  }
}
