package changehub;

import io.grpc.Status;
import io.grpc.StatusRuntimeException;

/** A publisher has stopped, for another cause than a refused event. */
public final class StoppedException extends StatusRuntimeException {
  private static final long serialVersionUID = 1;

  private final long accepted;
  private final long unconfirmed;

  StoppedException(Status cause, long accepted, long unconfirmed) {
    super(
        cause.withDescription(
            "publishing stopped with "
                + accepted
                + " events accepted and "
                + unconfirmed
                + " unconfirmed: "
                + Errors.describe(cause)));
    this.accepted = accepted;
    this.unconfirmed = unconfirmed;
  }

  /** Counts the durable events, from the first. */
  public long accepted() {
    return accepted;
  }

  /** Counts the events after those. The hub may have accepted some, from the first on. */
  public long unconfirmed() {
    return unconfirmed;
  }
}
