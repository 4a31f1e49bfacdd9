package changehub;

import io.grpc.Status;
import io.grpc.StatusRuntimeException;

/**
 * The hub refused an event. The publisher has stopped, so that no event overtakes it, and the hub
 * has exactly the first {@link #accepted} events.
 */
public final class RefusedException extends StatusRuntimeException {
  private static final long serialVersionUID = 1;

  private final long index;
  private final long accepted;
  private final byte[] event;

  RefusedException(Status reason, long index, long accepted, byte[] event) {
    super(
        reason.withDescription(
            "event "
                + index
                + " was refused: "
                + reason.getDescription()
                + " (only the first "
                + accepted
                + " were accepted)"));
    this.index = index;
    this.accepted = accepted;
    this.event = event;
  }

  /** The event's index, as {@link Publisher#publish} returned it. */
  public long index() {
    return index;
  }

  /** Counts the durable events. It is less than the index only inside an atomic group. */
  public long accepted() {
    return accepted;
  }

  /** The refused event. */
  public Event event() {
    return new Event(event);
  }
}
