/** The name of a gRPC status code. */
export type Code =
  | "CANCELLED"
  | "UNKNOWN"
  | "INVALID_ARGUMENT"
  | "DEADLINE_EXCEEDED"
  | "NOT_FOUND"
  | "ALREADY_EXISTS"
  | "PERMISSION_DENIED"
  | "RESOURCE_EXHAUSTED"
  | "FAILED_PRECONDITION"
  | "ABORTED"
  | "OUT_OF_RANGE"
  | "UNIMPLEMENTED"
  | "INTERNAL"
  | "UNAVAILABLE"
  | "DATA_LOSS"
  | "UNAUTHENTICATED";

/** A call to the hub failed. */
export class HubError extends Error {
  override name = "HubError";

  constructor(
    readonly code: Code,
    message: string,
    /** The hub's `changehub-*` trailers, such as `changehub-event-index`. */
    readonly metadata: Readonly<Record<string, string>> = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The hub refused an event, and the publisher has stopped. The hub has exactly the events before `index`. */
export class RefusedError extends HubError {
  override name = "RefusedError";

  constructor(
    code: Code,
    /** Among all events given to the publisher, from 0. */
    readonly index: number,
    readonly reason: string,
    /** How many events had been given after it. */
    readonly unsent: number,
  ) {
    super(
      code,
      `event ${index} was refused: ${reason} (the ${index} before it were accepted, the ${unsent} after it were not)`,
    );
  }
}

/** The publisher has stopped. Its first `accepted` events are durable, and perhaps the start of the `unconfirmed`. */
export class PublishStoppedError extends HubError {
  override name = "PublishStoppedError";

  constructor(
    readonly accepted: number,
    readonly unconfirmed: number,
    cause: HubError,
  ) {
    const message = `publishing stopped with ${accepted} events accepted and ${unconfirmed} unconfirmed: ${cause.message}`;
    super(cause.code, message, cause.metadata, { cause });
  }
}

/** INTERNAL and UNKNOWN are what a stream that is cut off comes to. */
const TRANSIENT: readonly Code[] = ["UNAVAILABLE", "ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN"];

/** Whether the same call may work on a new stream. */
export function isTransient(error: HubError): boolean {
  return TRANSIENT.includes(error.code) || "changehub-retry" in error.metadata;
}

export function gaveUp(waitedMs: number, cause: HubError | undefined): HubError {
  const message = `gave up after ${waitedMs} ms without progress: ${cause?.message ?? "the hub does not answer"}`;
  return new HubError("DEADLINE_EXCEEDED", message, {}, { cause });
}

export function streamEnded(): HubError {
  return new HubError("UNAVAILABLE", "the hub ended the stream");
}

/** Calls a caller's observer, whose failure must not break off the work that it watches. */
export function tell<T>(observer: ((news: T) => unknown) | undefined, news: T): void {
  Promise.resolve(news)
    .then(observer)
    .catch((error: unknown) => process.emitWarning(`a changehub callback failed: ${String(error)}`));
}

/** Refuses a setting that is not a number in its range. */
export function inRange(name: string, value: number, least: number, most = Infinity): number {
  if (typeof value === "number" && value >= least && value <= most && (Number.isInteger(value) || value === most)) {
    return value;
  }
  const range = most === Infinity ? `${least} or more` : `from ${least} to ${most}`;
  throw new RangeError(`${name} must be a whole number, ${range}, not ${String(value)}`);
}
