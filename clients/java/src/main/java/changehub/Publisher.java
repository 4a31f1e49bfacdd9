package changehub;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;

/**
 * Sends events in the order given, in batches, without waiting for each answer. After a lost
 * connection or a restart of the hub, nothing is doubled or reordered. Threads may share it.
 *
 * <p>An event is safe only once {@link #flush}, {@link #awaitDurable} or {@link #close} has
 * returned. A {@link RefusedException} or {@link StoppedException} stops the publisher for good, so
 * that no event overtakes a failed one.
 */
public final class Publisher implements AutoCloseable {
  private static final int ATOMIC_BYTES = 16 << 20;

  private final Client client;
  private final Interest interest;
  private final Sender sender;

  private Publisher(Builder settings) {
    client = settings.client;
    interest = settings.interest;
    sender = new Sender(client.channel(), settings.maxBufferedBytes, settings.patience);
  }

  /** Queues the event and returns its index, from 0. It waits only while the buffer is full. */
  public long publish(Event event) throws InterruptedException {
    boolean unwanted = interest != null && interest.rulesOut(event);
    return sender.enqueue(unwanted ? List.of() : List.of(event.encoded()));
  }

  /**
   * Queues events that the hub must accept all or none, up to 16 MiB. None of them is skipped.
   *
   * @return the index of the last
   */
  public long publishAtomic(List<Event> events) throws InterruptedException {
    List<byte[]> encoded = events.stream().map(Event::encoded).toList();
    if (encoded.isEmpty()) {
      throw new IllegalArgumentException("there are no events to publish");
    }
    if (encoded.stream().mapToLong(event -> event.length).sum() > ATOMIC_BYTES) {
      throw new IllegalArgumentException("the events are over 16 MiB in all; make smaller groups");
    }
    return sender.enqueue(encoded);
  }

  /** Returns once every event that was queued before the call is durable. */
  public void flush() throws InterruptedException {
    sender.awaitAccepted(totals().published());
  }

  /** Returns once the event with this index, and all before it, are durable. */
  public void awaitDurable(long index) throws InterruptedException {
    sender.awaitAccepted(Objects.checkIndex(index, totals().published()) + 1);
  }

  /** The counts so far. */
  public Totals totals() {
    return sender.totals();
  }

  /**
   * Flushes and stops. It returns only if every event is durable. An interrupt abandons those that
   * still wait, and a {@link StoppedException} counts them.
   */
  @Override
  public void close() {
    try {
      sender.close();
    } finally {
      client.release(this);
    }
  }

  /**
   * A publisher's counts of events.
   *
   * @param published those that have an index
   * @param accepted how many of them, from the first, are durable or skipped
   * @param skipped those that were left out as unwanted
   * @param routed those that were sent, and that a subscriber wanted
   * @param unwanted those that were sent, and that none wanted
   * @param duplicates those that the hub had already, by their id or because an answer was lost
   */
  public record Totals(
      long published, long accepted, long skipped, long routed, long unwanted, long duplicates) {}

  /** The settings of a {@link Publisher}. */
  public static final class Builder {
    private final Client client;
    private long maxBufferedBytes = 8 << 20;
    private long patience = TimeUnit.MINUTES.toNanos(1);
    private Interest interest;

    Builder(Client client) {
      this.client = client;
    }

    /** Bounds the unanswered events that are held in memory. The default is 8 MiB. */
    public Builder maxBufferedBytes(long bytes) {
      maxBufferedBytes = Client.positive("maxBufferedBytes", bytes);
      return this;
    }

    /** Stops when events have waited this long and none was accepted. The default is a minute. */
    public Builder giveUpAfter(Duration wait) {
      patience = Client.positive("giveUpAfter", Times.nanos("giveUpAfter", wait));
      return this;
    }

    /** Leaves out the events of its publisher that nobody wants. They still get an index. */
    public Builder skipUnwanted(Interest interest) {
      this.interest = Objects.requireNonNull(interest, "interest");
      return this;
    }

    /** Returns the publisher, which runs until it or the client is closed. */
    public Publisher start() {
      Publisher publisher = new Publisher(this);
      client.adopt(publisher, publisher::close);
      publisher.sender.start();
      return publisher;
    }
  }
}
