import { inspect } from "node:util";
import { Delivery } from "../delivery.js";
import { inRange } from "../errors.js";

const LONGEST_DELAY_MS = 2 ** 32 * 1000;

export interface DelayOptions {
  /** Overrides the subscriber's wait before the next delivery. */
  delayMs?: number | undefined;
}

/** Thrown by a handler: the event failed, but is worth another attempt. Any other error means the same. */
export class RetryError extends Error {
  override name = "RetryError";
  readonly delayMs: number | undefined;

  constructor(reason: string, options: DelayOptions & ErrorOptions = {}) {
    super(reason, options);
    this.delayMs = delay(options);
  }
}

/** Thrown by a handler: the event failed for good. By default it becomes a dead letter. */
export class RejectError extends Error {
  override name = "RejectError";
}

/** Thrown by a handler: something that it needs is down. The hub backs off, and counts no attempt. */
export class UnavailableError extends Error {
  override name = "UnavailableError";
  readonly delayMs: number | undefined;

  constructor(reason: string, options: DelayOptions & ErrorOptions = {}) {
    super(reason, options);
    this.delayMs = delay(options);
  }
}

export interface Failure extends DelayOptions {
  kind: "retry" | "reject" | "unavailable";
  reason: string;
}

export type Outcome = "ack" | Failure;

export function toFailure(error: unknown): Failure {
  const reason = describe(error);
  if (error instanceof RejectError) return { kind: "reject", reason };
  if (error instanceof UnavailableError) return { kind: "unavailable", reason, delayMs: error.delayMs };
  return { kind: "retry", reason, delayMs: error instanceof RetryError ? error.delayMs : undefined };
}

export function isDeliberate(error: unknown): boolean {
  return error instanceof RetryError || error instanceof RejectError || error instanceof UnavailableError;
}

/**
 * A delivery to a consumer. It is acknowledged when the handler returns or the loop goes on, unless one of these
 * methods has chosen otherwise. The choice is sent at that point too.
 */
export class Received extends Delivery {
  /** @internal */
  outcome: Outcome | undefined;
  /** @internal */
  isSettled = false;

  /** Done, even if the loop is left or the handler throws after this. */
  ack(): void {
    this.#choose("ack");
  }

  /** Failed, but worth another attempt. The reason is text or an error. */
  retry(reason: unknown, options: DelayOptions = {}): void {
    this.#choose({ kind: "retry", reason: describe(reason), delayMs: delay(options) });
  }

  /** Failed for good. By default it becomes a dead letter. */
  reject(reason: unknown): void {
    this.#choose({ kind: "reject", reason: describe(reason) });
  }

  /** Something that the consumer needs is down. The hub backs off, and counts no attempt. */
  unavailable(reason: unknown, options: DelayOptions = {}): void {
    this.#choose({ kind: "unavailable", reason: describe(reason), delayMs: delay(options) });
  }

  #choose(outcome: Outcome): void {
    if (this.isSettled) {
      throw new Error(
        `the delivery at offset ${this.offset} is settled already; await its work in the handler or loop`,
      );
    }
    this.outcome = outcome;
  }
}

function delay({ delayMs }: DelayOptions): number | undefined {
  return delayMs === undefined ? undefined : inRange("delayMs", Math.ceil(delayMs), 0, LONGEST_DELAY_MS);
}

function describe(reason: unknown): string {
  if (typeof reason === "string") return reason;
  const message: unknown = reason instanceof Error && (reason.message || reason.name);
  return typeof message === "string" ? message : inspect(reason);
}
