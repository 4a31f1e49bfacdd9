package changehub;

import changehub.v1.Failure;
import changehub.v1.Settlement;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** What a consumer has received and has yet to send, on one stream. It does no I/O. */
final class Session {
  /** Keeps a settlement far below the hub's limit on a request. */
  private static final int SETTLEMENT_BYTES = 256 << 10;

  private static final int LEASE_BYTES = 10;

  /** The deliveries that one handler call holds. */
  static final class Call {
    final Session session;
    final List<Delivery> deliveries;
    final Thread thread = Thread.currentThread();
    private final long epoch;

    /** Is set at the first extension, which spares a quick call the clock. */
    private Long extendedSince;

    private Call(Session session, List<Delivery> deliveries) {
      this.session = session;
      this.deliveries = deliveries;
      epoch = session.epoch;
    }

    boolean holdsLeases() {
      return epoch == session.epoch;
    }
  }

  boolean ordered = true;
  long deadline = TimeUnit.SECONDS.toNanos(30);

  /** The stream is to be half-closed once the waiting settlements are sent. */
  boolean ending;

  /** There is something for the hub to confirm. */
  boolean hasSettled;

  /** Is bounded by the stream's window. */
  private final Deque<Delivery> inbox = new ArrayDeque<>();

  /** Counts those at the front of the inbox that go singly, because their batch failed. */
  private int suspects;

  /** Rises whenever the leases so far have ended. */
  private long epoch;

  /** Holds from a reported failure until the rewind. */
  private boolean dropping;

  private List<Settlement.Builder> settlements = new ArrayList<>();
  private int lastBytes;
  private boolean spoke;
  private long lastWord = System.nanoTime();

  boolean hasDeliveries() {
    return !inbox.isEmpty();
  }

  boolean hasSettlements() {
    return !settlements.isEmpty();
  }

  void receive(List<Delivery> deliveries, boolean rewound) {
    if (rewound) {
      endLeases();
      dropping = false;
    }
    if (!dropping && !ending) {
      inbox.addAll(deliveries);
    }
  }

  /** Needs {@link #hasDeliveries}. */
  Call take(int most) {
    int count = suspects > 0 ? 1 : Math.min(most, inbox.size());
    suspects = Math.max(0, suspects - 1);
    List<Delivery> taken = new ArrayList<>(count);
    while (taken.size() < count) {
      taken.add(inbox.removeFirst());
    }
    return new Call(this, taken);
  }

  void settle(Call call, Outcome outcome) {
    Outcome.Fate fate = outcome.fate();
    List<Delivery> deliveries = call.deliveries;
    // Nothing says which event of a failed batch is at fault, so each is tried alone.
    boolean blameless =
        deliveries.size() > 1 && (fate == Outcome.Fate.RETRY || fate == Outcome.Fate.REJECT);
    if (blameless || fate == Outcome.Fate.PUT_BACK) {
      for (int i = deliveries.size() - 1; i >= 0 && call.holdsLeases(); i--) {
        inbox.addFirst(deliveries.get(i));
        suspects++;
      }
      return;
    }
    hasSettled = true;
    for (int i = 0; i < deliveries.size() && call.holdsLeases(); i++) {
      long lease = deliveries.get(i).lease();
      if (fate == Outcome.Fate.ACK) {
        withRoom(LEASE_BYTES).addAck(lease);
      } else {
        fail(fate, outcome.toFailure(lease));
      }
    }
  }

  private void fail(Outcome.Fate fate, Failure failure) {
    Settlement.Builder settlement = withRoom(LEASE_BYTES + failure.getSerializedSize());
    switch (fate) {
      case REJECT -> settlement.addReject(failure);
      case UNAVAILABLE -> settlement.addUnavailable(failure);
      default -> settlement.addRetry(failure);
    }
    if (ordered) {
      endLeases();
      dropping = true;
    }
  }

  /** Is called several times in each deadline. */
  void tick(long now, List<Call> running, long maxExtension) {
    for (Call call : running) {
      if (call.extendedSince == null) {
        call.extendedSince = now;
      }
      if (call.session == this && call.holdsLeases() && now - call.extendedSince < maxExtension) {
        // Only the oldest unsettled delivery has a deadline, and that is the first of some call.
        withRoom(LEASE_BYTES).addExtend(call.deliveries.get(0).lease());
      }
    }
    if (spoke || inbox.isEmpty()) {
      spoke = false;
      lastWord = now;
    } else if (!ordered && running.isEmpty() && now - lastWord > deadline / 3) {
      // Nobody is taking events. Here no rewind tells of a missed deadline, after which the inbox
      // would hold events that another consumer has gone past, so they are given back before that.
      end();
    }
  }

  List<Settlement.Builder> drainSettlements() {
    List<Settlement.Builder> drained = settlements;
    settlements = new ArrayList<>();
    return drained;
  }

  private Settlement.Builder withRoom(int bytes) {
    if (settlements.isEmpty() || lastBytes + bytes > SETTLEMENT_BYTES) {
      settlements.add(Settlement.newBuilder());
      lastBytes = 0;
    }
    lastBytes += bytes;
    spoke = true;
    return settlements.get(settlements.size() - 1);
  }

  void end() {
    ending = true;
    endLeases();
  }

  private void endLeases() {
    inbox.clear();
    suspects = 0;
    epoch++;
  }
}
