package changehub;

import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/** Waits that grow between attempts to reach the hub. */
final class Backoff {
  private static final long FIRST = TimeUnit.MILLISECONDS.toNanos(10);
  private static final long LONGEST = TimeUnit.SECONDS.toNanos(1);

  private long last;

  /** Is jittered, so that a restarted hub's clients do not all come back at once. */
  long nextNanos() {
    last = Math.min(Math.max(2 * last, FIRST), LONGEST);
    return ThreadLocalRandom.current().nextLong(last / 2, last);
  }

  void reset() {
    last = 0;
  }
}
