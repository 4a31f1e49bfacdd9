package changehub;

import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.security.cert.CertificateException;
import java.util.Objects;
import java.util.concurrent.TimeUnit;

/** Judges and words what ended a call. */
final class Errors {
  static final System.Logger LOG = System.getLogger("changehub");

  private Errors() {}

  /** Whether the same call may work on a new stream. */
  static boolean isTransient(Status status) {
    return switch (status.getCode()) {
      // A stream that is cut off in the middle of a message is INTERNAL or UNKNOWN.
      case UNAVAILABLE, ABORTED, CANCELLED, DEADLINE_EXCEEDED, INTERNAL, UNKNOWN -> true;
      default -> false;
    };
  }

  /** For a stream that was meant to go on. */
  static Status unexpected(Status status) {
    return status.isOk() ? Status.UNAVAILABLE.withDescription("the hub ended the stream") : status;
  }

  static Status malformed(IOException cause) {
    return Status.DATA_LOSS.withDescription("a message is malformed").withCause(cause);
  }

  /** For a thread of this package that died, such as for lack of memory. */
  static Status crashed(Throwable cause) {
    return Status.INTERNAL.withDescription("the client failed").withCause(cause);
  }

  static Status gaveUp(long nanos, Status cause) {
    return Status.DEADLINE_EXCEEDED
        .withDescription(
            "gave up after "
                + TimeUnit.NANOSECONDS.toMillis(nanos)
                + " ms without progress: "
                + (cause == null ? "the hub does not answer" : describe(cause)))
        .withCause(cause == null ? null : cause.asRuntimeException());
  }

  /** Digs out the cause, since gRPC calls every failure of the network "io exception". */
  static String describe(Status status) {
    String text = Objects.requireNonNullElse(status.getDescription(), status.getCode().name());
    if (status.getCause() instanceof StatusRuntimeException) {
      return text;
    }
    for (Throwable cause = status.getCause(); cause != null; cause = cause.getCause()) {
      if (cause instanceof CertificateException) {
        return "its certificate is not trusted ("
            + cause.getMessage()
            + "); check caFile and the host name";
      }
      text = cause.getMessage() == null ? cause.toString() : cause.getMessage();
    }
    return text;
  }
}
