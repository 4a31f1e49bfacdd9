import { create } from "@bufbuild/protobuf";
import type { Connection } from "../connection.js";
import { gaveUp, HubError, inRange, isTransient, streamEnded, tell } from "../errors.js";
import { type Attach, AttachSchema } from "../gen/index.js";
import { type Selection, toSubscriptions } from "../selector.js";
import { Backoff, Turn, Watch } from "../wait.js";
import { isDeliberate, type Outcome, type Received, toFailure } from "./outcome.js";
import { Session } from "./session.js";

const ATTACH_TIMEOUT_MS = 30_000;
const CLOSE_TIMEOUT_MS = 30_000;
/** A stream that lasted this long was healthy, so the waits start small again. */
const HEALTHY_STREAM_MS = 1000;

export interface ConsumerOptions {
  /** Creates the subscriber if there is none. If there is one, these must equal its own. */
  subscriptions?: readonly Selection[] | undefined;
  /** Stops the consumer cleanly, as `stop` does. */
  signal?: AbortSignal | undefined;
  /** Names this consumer in the subscriber's status. */
  name?: string | undefined;
  /** The most unsettled deliveries that the hub sends ahead. Its default is 4,096. */
  maxInFlight?: number | undefined;
  /** The most bytes of them. The hub's default is 8 MiB. */
  maxInFlightBytes?: number | undefined;
  /** How long the deadline is extended for one call of the handler or pass of the loop. The default is an hour. */
  maxExtensionMs?: number | undefined;
  /** How long to go on trying to reconnect. The default is for ever. */
  giveUpAfterMs?: number | undefined;
  /** Called with the cause each time the stream is lost. */
  onInterruption?: ((cause: HubError) => unknown) | undefined;
  /** Called with what a handler throws, apart from this package's three errors for that. The default logs to stderr. */
  onHandlerError?: ((error: unknown) => unknown) | undefined;
}

/**
 * Receives a subscriber's events, at least once each, and reconnects when it loses the hub. It serves one `run`,
 * `runBatches` or `for await`, which ends once the consumer has stopped and its settlements are durable.
 */
export class Consumer implements AsyncIterable<Received> {
  readonly #connection: Connection;
  readonly #attach: Attach;
  readonly #options: ConsumerOptions;
  readonly #maxExtensionMs: number;
  readonly #giveUpAfterMs: number;
  readonly #release: () => void;
  readonly #news = new Watch();
  readonly #backoff = new Backoff();
  readonly #turn = new Turn();
  /** The latest stream that was attached. */
  #session: Session | undefined;
  #attachedAt = 0;
  #isInUse = false;
  #isStopping = false;
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(connection: Connection, subscriber: string, options: ConsumerOptions, release: () => void) {
    this.#connection = connection;
    this.#options = options;
    this.#release = release;
    this.#maxExtensionMs = inRange("maxExtensionMs", options.maxExtensionMs ?? 3_600_000, 0);
    this.#giveUpAfterMs = inRange("giveUpAfterMs", options.giveUpAfterMs ?? Infinity, 1);
    this.#attach = create(AttachSchema, {
      subscriber,
      subscriptions: toSubscriptions(options.subscriptions ?? []),
      maxInFlight: inRange("maxInFlight", options.maxInFlight ?? 0, 0, 65_536),
      maxInFlightBytes: BigInt(inRange("maxInFlightBytes", options.maxInFlightBytes ?? 0, 0, 64 << 20)),
      consumer: options.name ?? "",
    });
  }

  /** @internal */
  async attach(): Promise<void> {
    const { signal } = this.#options;
    signal?.throwIfAborted();
    signal?.addEventListener("abort", this.stop);
    const error = await this.#open(ATTACH_TIMEOUT_MS);
    if (error) {
      signal?.throwIfAborted();
      throw error;
    }
    // A reconnection must neither bring back a deleted subscriber nor trip over changed subscriptions.
    this.#attach.subscriptions = [];
  }

  /** Calls the handler for one event at a time. An event is acknowledged when it returns, and retried when it throws. */
  run(handler: (delivery: Received) => unknown): Promise<void> {
    return this.runBatches((deliveries) => handler(deliveries[0] as Received), { maxEvents: 1 });
  }

  /**
   * Calls the handler with the events that have arrived, up to `maxEvents` (1,000 by default). If it throws anything
   * but an `UnavailableError`, it gets the same events again one at a time, so that only the one at fault is blamed.
   */
  async runBatches(handler: (deliveries: Received[]) => unknown, options: { maxEvents?: number } = {}): Promise<void> {
    const most = inRange("maxEvents", options.maxEvents ?? 1000, 1);
    this.#claim();
    try {
      for (let session; (session = this.#ready() ?? (await this.#waitForDeliveries()));) {
        if (!session.hasDeliveries || this.#isStopping) continue;
        // A copy, since the handler may sort or empty it.
        const deliveries = session.take(most).slice();
        let outcome: Outcome = "ack";
        try {
          await handler(deliveries);
        } catch (error) {
          outcome = toFailure(error);
          if (!isDeliberate(error)) tell(this.#options.onHandlerError ?? this.#log, error);
        }
        session.settle(outcome);
      }
    } finally {
      await this.close();
    }
  }

  /**
   * An event is acknowledged when the loop asks for the next. Leaving the loop closes the consumer, and the event at
   * hand comes again unless its `ack` was called. Do not give this to anything that reads ahead, such as a stream.
   */
  async *[Symbol.asyncIterator](): AsyncGenerator<Received, void> {
    this.#claim();
    try {
      for (let session; (session = this.#ready() ?? (await this.#waitForDeliveries()));) {
        if (!session.hasDeliveries || this.#isStopping) continue;
        yield session.take(1)[0] as Received;
        session.settle("ack");
      }
    } finally {
      await this.close();
    }
  }

  /** Lets the running call or pass of the loop finish and be settled, and begins no other. It does not wait. */
  readonly stop = (): void => {
    this.#isStopping = true;
    this.#news.changed();
    // Nobody else would end the stream. A later `run` or `close` reports how that went.
    if (!this.#isInUse) this.close().catch(() => undefined);
  };

  /** Ends the stream now, and waits until its settlements are durable. What is still being handled comes again. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  readonly #log = (error: unknown): void => {
    console.error("changehub: the handler of %s failed:", this.#attach.subscriber, error);
  };

  #claim(): void {
    if (this.#isInUse) throw new Error("a consumer serves one run or loop; attach another");
    this.#isInUse = true;
  }

  #ready(): Session | undefined {
    return this.#session?.hasDeliveries && !this.#isStopping && !this.#turn.isOver ? this.#session : undefined;
  }

  /**
   * Resolves to nothing once the consumer is stopping. Only this reconnects: the hub ends the stream of a consumer that
   * hangs, and coming back unasked would use up healthy events' attempts.
   */
  async #waitForDeliveries(): Promise<Session | undefined> {
    await this.#turn.next();
    for (;;) {
      const session = this.#session as Session;
      await this.#news.until(() => this.#isStopping || session.hasDeliveries || session.end !== undefined);
      if (this.#isStopping) return undefined;
      if (!session.end) return session;
      try {
        await this.#reconnect(session.end.error ?? streamEnded());
      } catch (error) {
        // This says more than what `close` would.
        this.#session = undefined;
        throw error;
      }
    }
  }

  async #reconnect(lost: HubError): Promise<void> {
    if (!isTransient(lost)) throw lost;
    tell(this.#options.onInterruption, lost);
    const began = performance.now();
    const timeLeft = () => began + this.#giveUpAfterMs - performance.now();
    if (began - this.#attachedAt > HEALTHY_STREAM_MS) this.#backoff.reset();
    for (let cause: HubError | undefined = lost; cause;) {
      const timeoutMs = Math.max(0, Math.min(this.#backoff.next(), timeLeft()));
      if (await this.#news.until(() => this.#isStopping, { timeoutMs })) return;
      if (timeLeft() < 1) throw gaveUp(this.#giveUpAfterMs, cause);
      cause = await this.#open(Math.min(ATTACH_TIMEOUT_MS, timeLeft()));
      if (cause && !isTransient(cause)) throw cause;
    }
  }

  /** Resolves to the error, if the new stream did not get attached. */
  async #open(timeoutMs: number): Promise<HubError | undefined> {
    const session = new Session(this.#connection, this.#attach, this.#maxExtensionMs, () => this.#news.changed());
    await this.#news.until(() => session.isAttached || session.end !== undefined || this.#isStopping, { timeoutMs });
    if (!session.isAttached || this.#isStopping) {
      session.abandon(this.#isStopping ? "the consumer was stopped" : "the hub does not answer");
      return session.end?.error ?? streamEnded();
    }
    this.#session = session;
    this.#attachedAt = performance.now();
    return undefined;
  }

  async #close(): Promise<void> {
    this.#isStopping = true;
    this.#options.signal?.removeEventListener("abort", this.stop);
    this.#news.changed();
    const session = this.#session;
    const wasLost = session?.end !== undefined;
    session?.close();
    await this.#news.until(() => !session || session.end !== undefined, { timeoutMs: CLOSE_TIMEOUT_MS });
    session?.abandon("the hub does not answer");
    this.#release();
    const error = session?.end?.error ?? (wasLost ? streamEnded() : undefined);
    if (error && session?.hasSettled) {
      const message = `the hub did not confirm the settlements, so settled events may come again: ${error.message}`;
      throw new HubError(error.code, message, error.metadata, { cause: error });
    }
  }
}
