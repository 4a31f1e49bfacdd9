package changehub;

import changehub.v1.Failure;
import com.google.protobuf.ByteString;

/** What came of a handler call. A null delay leaves the wait to the subscriber. */
record Outcome(Fate fate, String reason, com.google.protobuf.Duration delay) {
  enum Fate {
    ACK,
    RETRY,
    REJECT,
    UNAVAILABLE,
    /** The call was interrupted, which is not the event's fault. */
    PUT_BACK
  }

  static final Outcome DONE = new Outcome(Fate.ACK, "", null);
  static final Outcome INTERRUPTED = new Outcome(Fate.PUT_BACK, "", null);

  /** The hub keeps no more. */
  private static final int REASON_CHARS = 1024;

  /** Ends the walk along causes that form a ring. */
  private static final int MOST_CAUSES = 16;

  static Outcome of(Throwable thrown) {
    Throwable cause = thrown;
    for (int depth = 0; cause != null && depth < MOST_CAUSES; depth++) {
      if (cause instanceof HandlerException chosen) {
        return chosen.outcome();
      }
      if (cause instanceof InterruptedException) {
        return INTERRUPTED;
      }
      cause = cause.getCause();
    }
    if (Thread.currentThread().isInterrupted()) {
      return INTERRUPTED;
    }
    Errors.LOG.log(System.Logger.Level.WARNING, "a handler failed", thrown);
    return new Outcome(Fate.RETRY, thrown.toString(), null);
  }

  Failure toFailure(long lease) {
    String cut = reason.substring(0, Math.min(reason.length(), REASON_CHARS));
    Failure.Builder failure =
        Failure.newBuilder().setLease(lease).setReasonBytes(ByteString.copyFromUtf8(cut));
    return (delay == null ? failure : failure.setDelay(delay)).build();
  }
}
