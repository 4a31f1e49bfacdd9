import { fromBinary } from "@bufbuild/protobuf";
import type { Connection, Stream } from "../connection.js";
import {
  gaveUp,
  HubError,
  inRange,
  isTransient,
  PublishStoppedError,
  RefusedError,
  streamEnded,
  tell,
} from "../errors.js";
import type { NewEvent } from "../event.js";
import { HubService, PublishResponseSchema } from "../gen/index.js";
import type { CallOptions } from "../options.js";
import { after, Backoff, Turn, Watch } from "../wait.js";
import { Interest } from "./interest.js";
import { Outbox } from "./outbox.js";

export interface PublisherOptions {
  /** How many bytes of unanswered events it holds before `publish` waits. The default is 8 MiB. */
  maxBufferedBytes?: number | undefined;
  /** How long events may wait without the hub accepting any. The default is a minute; `Infinity` is for ever. */
  giveUpAfterMs?: number | undefined;
  /**
   * A publisher's name, such as `"shop"`. Its events that no subscriber wants are not sent. A new subscriber can miss
   * those that are published in the moment before the news of it arrives.
   */
  skipUnwanted?: string | undefined;
  /** Called with the cause when retrying begins, once for each interruption. */
  onInterruption?: ((cause: HubError) => unknown) | undefined;
}

/** What has become of a publisher's events so far. */
export interface Totals {
  /** Events given to the publisher. */
  published: number;
  /** Those that `skipUnwanted` left out. */
  skipped: number;
  /** Those that the hub has answered for: `routed + unwanted + duplicates`. */
  accepted: number;
  /** Events that at least one subscriber wanted. */
  routed: number;
  unwanted: number;
  /** Events that the hub already had: by their `id`, or because they were sent again after a lost answer. */
  duplicates: number;
  /** The tenant's highest sequence at the latest answer. */
  lastSequence: bigint;
}

/**
 * Publishes events in the order given, each of them once, also across a lost connection or a restart of the hub.
 * A `HubError` stops it for good, so that no event overtakes a failed one.
 */
export class Publisher {
  readonly #connection: Connection;
  readonly #maxBufferedBytes: number;
  readonly #giveUpAfterMs: number;
  readonly #onInterruption: PublisherOptions["onInterruption"];
  /** Tells the client that there is nothing left for its `close` to do or to report. */
  readonly #release: () => void;
  readonly #interest: Interest | undefined;
  readonly #outbox = new Outbox();
  readonly #totals = { published: 0, skipped: 0, accepted: 0, routed: 0, unwanted: 0, duplicates: 0, lastSequence: 0n };
  readonly #progress = new Watch();
  readonly #backoff = new Backoff();
  readonly #turn = new Turn();
  #stream: Stream | undefined;
  #sendIsDue = false;
  #retry: NodeJS.Timeout | undefined;
  #giveUp: NodeJS.Timeout | undefined;
  /** What went wrong last, since the latest answer. */
  #interruption: HubError | undefined;
  /** Reported once the events before the refused one are durable. */
  #refusal: RefusedError | undefined;
  #stopped: HubError | undefined;
  #closing = false;
  /** The events with lower indexes are durable, or were skipped. */
  #durable = 0;

  /** @internal */
  constructor(connection: Connection, options: PublisherOptions, release: () => void) {
    this.#connection = connection;
    this.#maxBufferedBytes = inRange("maxBufferedBytes", options.maxBufferedBytes ?? 8 << 20, 1);
    this.#giveUpAfterMs = inRange("giveUpAfterMs", options.giveUpAfterMs ?? 60_000, 1);
    this.#onInterruption = options.onInterruption;
    this.#release = release;
    const name: unknown = options.skipUnwanted;
    if (name === undefined) return;
    if (typeof name !== "string" || !name)
      throw new TypeError('skipUnwanted takes a publisher\'s name, such as "shop"');
    this.#interest = new Interest(connection, name);
  }

  get totals(): Totals {
    return { ...this.#totals };
  }

  /**
   * Queues an event at once, and resolves to its index, from 0, when there is room for another. **The event is safe
   * only after `flush`, `durable` or `close`.** One that cannot be sent exactly gives a TypeError and is not queued.
   */
  async publish(event: NewEvent): Promise<number> {
    if (this.#refusal || this.#stopped) await this.#waitFor(() => false);
    if (this.#closing) throw new Error("the publisher is closed; make a new one");
    const index = this.#totals.published;
    if (this.#interest?.rulesOut(event)) {
      this.#totals.skipped++;
      if (this.#durable === index) this.#durable++;
    } else {
      this.#outbox.push(event, index);
      this.#sendSoon();
    }
    this.#totals.published++;
    if (this.#outbox.bytes >= this.#maxBufferedBytes) {
      await this.#waitFor(() => !this.#refusal && !this.#stopped && this.#outbox.bytes < this.#maxBufferedBytes);
    } else if (this.#turn.isOver) {
      await this.#turn.next();
    }
    return index;
  }

  /** Waits until the event with this index, and so every earlier one, is durable. */
  async durable(index: number, { signal }: CallOptions = {}): Promise<void> {
    inRange("the index", index, 0, this.#totals.published - 1);
    await this.#waitFor(() => this.#durable > index, signal);
  }

  /** Waits until every event queued so far is durable. The signal ends the waiting, not the sending. */
  async flush({ signal }: CallOptions = {}): Promise<Totals> {
    const { published } = this.#totals;
    await this.#waitFor(() => this.#durable >= published, signal);
    return this.totals;
  }

  /** Flushes and ends the publisher. The signal abandons what is still unconfirmed. */
  async close(options: CallOptions = {}): Promise<Totals> {
    this.#closing = true;
    try {
      return await this.flush(options);
    } finally {
      if (this.#outbox.bytes > 0) this.#fail(new HubError("CANCELLED", "closing was aborted"));
      this.#hangUp();
      this.#release();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #waitFor(holds: () => boolean, signal?: AbortSignal): Promise<void> {
    await this.#progress.until(() => holds() || this.#stopped !== undefined, { signal });
    if (!this.#stopped || holds()) return;
    this.#release();
    throw this.#stopped;
  }

  /** All that is published in one turn of the event loop shares a request. */
  #sendSoon(): void {
    if (this.#sendIsDue) return;
    this.#sendIsDue = true;
    setImmediate(() => {
      this.#sendIsDue = false;
      this.#send();
    });
  }

  #send(): void {
    if (this.#stopped || this.#retry) return;
    if (this.#outbox.bytes === 0) {
      if (this.#refusal) this.#stop(this.#refusal);
      return;
    }
    this.#giveUp ??= after(this.#giveUpAfterMs, () => this.#fail(gaveUp(this.#giveUpAfterMs, this.#interruption)));
    this.#stream ??= this.#connection.open(HubService.method.publishStream, {
      message: (message) => this.#answered(message),
      end: (error) => this.#lost(error ?? streamEnded()),
    });
    for (let request; (request = this.#outbox.nextRequest());) this.#stream.write(request);
  }

  #answered(message: Buffer): void {
    const { routed, unwanted, duplicates, lastSequence } = fromBinary(PublishResponseSchema, message);
    const totals = this.#totals;
    totals.accepted += this.#outbox.answered();
    totals.routed += routed;
    totals.unwanted += unwanted;
    totals.duplicates += duplicates;
    if (lastSequence > totals.lastSequence) totals.lastSequence = lastSequence;
    this.#durable = this.#outbox.oldest[0] ?? this.#refusal?.index ?? totals.published;
    this.#interruption = undefined;
    this.#backoff.reset();
    clearTimeout(this.#giveUp);
    this.#giveUp = undefined;
    this.#progress.changed();
    this.#sendSoon();
  }

  #lost(error: HubError): void {
    const outbox = this.#outbox;
    this.#stream = undefined;
    outbox.rewind();
    const isAboutSize = error.code === "RESOURCE_EXHAUSTED" || error.code === "OUT_OF_RANGE";
    // An event that is over even the limit on requests is refused unread, and so without its position.
    const position = Number(
      error.metadata["changehub-event-index"] ?? (isAboutSize && outbox.oldest.length === 1 ? 0 : NaN),
    );
    const refused = outbox.oldest[position];

    if (outbox.bytes === 0) {
      // Nothing was waiting. The next event opens a stream.
    } else if (isTransient(error)) {
      if (!this.#interruption) tell(this.#onInterruption, error);
      this.#interruption = error;
      this.#retry = setTimeout(() => {
        this.#retry = undefined;
        this.#send();
      }, this.#backoff.next());
    } else if ("changehub-expected-sequence" in error.metadata) {
      // Every earlier request was answered, so the hub has forgotten this producer.
      if (!outbox.renumber()) this.#fail(error);
    } else if (
      isAboutSize &&
      outbox.oldest.length > 1 &&
      (refused === undefined || "changehub-split" in error.metadata)
    ) {
      outbox.halveRequests();
    } else if (refused !== undefined) {
      // The hub refuses a request whole. The events before the bad one are sent again, so that what is accepted does
      // not depend on how the events happened to be batched.
      const reason = error.message.replace(/^event \d+: /, "");
      this.#refusal = new RefusedError(error.code, refused, reason, this.#totals.published - refused - 1);
      outbox.cut(position);
    } else {
      this.#fail(error);
    }
    this.#send();
  }

  #fail(cause: HubError): void {
    this.#stop(new PublishStoppedError(this.#durable, this.#totals.published - this.#durable, cause));
  }

  #stop(error: HubError): void {
    this.#stopped ??= error;
    this.#outbox.cut(0);
    this.#hangUp();
    this.#progress.changed();
  }

  #hangUp(): void {
    this.#stream?.cancel();
    this.#stream = undefined;
    this.#interest?.close();
    clearTimeout(this.#retry);
    clearTimeout(this.#giveUp);
  }
}
