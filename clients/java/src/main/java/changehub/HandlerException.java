package changehub;

import java.time.Duration;

/**
 * Tells the hub what to do with an event that a handler failed on. It also counts as the cause of
 * another exception, such as a {@link java.util.concurrent.CompletionException}.
 */
public final class HandlerException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Outcome.Fate fate;
  private final com.google.protobuf.Duration delay;

  private HandlerException(Outcome.Fate fate, String reason, com.google.protobuf.Duration delay) {
    super(reason);
    this.fate = fate;
    this.delay = delay;
  }

  /** The event has failed for good, and by default becomes a dead letter. */
  public static HandlerException reject(String reason) {
    return new HandlerException(Outcome.Fate.REJECT, reason, null);
  }

  /** Something that the handler needs is down. The hub backs off, and counts no attempt. */
  public static HandlerException unavailable(String reason) {
    return new HandlerException(Outcome.Fate.UNAVAILABLE, reason, null);
  }

  /** The event is worth another attempt, after this wait in place of the subscriber's. */
  public static HandlerException retryAfter(Duration delay, String reason) {
    return new HandlerException(Outcome.Fate.RETRY, reason, Times.toProto(delay));
  }

  Outcome outcome() {
    return new Outcome(fate, String.valueOf(getMessage()), delay);
  }
}
