package changehub.tools;

import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongConsumer;

/** Measures this client beside NATS JetStream's. */
final class Bench {
  /** Both get this many first, unmeasured, so that the JIT compiler has done its work. */
  private static final int WARM_UP = 50_000;

  /** One durable queue, which starts empty. */
  interface Queue {
    /** Returns once all are confirmed. */
    void publish(int events) throws Exception;

    /** Gives each event's number to the check, and returns once the acks are confirmed. */
    void consume(int events, LongConsumer check) throws Exception;

    void remove() throws Exception;
  }

  private Bench() {}

  public static void main(String[] args) throws Exception {
    if (args.length < 2
        || args.length > 3
        || args.length == 3 && !args[2].matches("[1-9][0-9]{0,8}")) {
      System.err.println("usage: bench CHANGEHUB_ADDR NATS_URL [EVENTS]");
      System.exit(2);
    }
    int events = args.length == 3 ? Integer.parseInt(args[2]) : 200_000;
    String name = "bench-java-" + UUID.randomUUID();
    run(new HubQueue(args[0], name), Math.min(events, WARM_UP));
    report("changehub", run(new HubQueue(args[0], name), events));
    run(new NatsQueue(args[1], name), Math.min(events, WARM_UP));
    report("nats", run(new NatsQueue(args[1], name), events));
  }

  private record Rates(long publish, long consume) {}

  private static Rates run(Queue queue, int events) throws Exception {
    try {
      final long began = System.nanoTime();
      queue.publish(events);
      final long published = System.nanoTime();
      AtomicLong next = new AtomicLong();
      queue.consume(
          events,
          number -> {
            if (number != next.getAndIncrement()) {
              // An Error, since a handler's exception would only be retried.
              throw new AssertionError("got event " + number + " in place of " + (next.get() - 1));
            }
          });
      if (next.get() != events) {
        throw new AssertionError("got " + next + " of " + events + " events");
      }
      long scaled = TimeUnit.SECONDS.toNanos(events);
      return new Rates(scaled / (published - began), scaled / (System.nanoTime() - published));
    } finally {
      queue.remove();
    }
  }

  private static void report(String system, Rates rates) {
    String line =
        "{\"language\":\"java\",\"system\":\"%s\",\"work\":\"%s\",\"events_per_second\":%s}%n";
    System.out.printf(line, system, "publish", rates.publish());
    System.out.printf(line, system, "consume", rates.consume());
  }
}
