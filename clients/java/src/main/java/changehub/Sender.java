package changehub;

import changehub.v1.HubServiceGrpc;
import changehub.v1.PublishResponse;
import io.grpc.Channel;
import io.grpc.Metadata;
import io.grpc.Status;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/** Sends an outbox on one stream after another, from a thread of its own. */
final class Sender {
  private final Channel channel;
  private final long maxBytes;
  private final long patience;

  private final ReentrantLock lock = new ReentrantLock();
  private final Condition work = lock.newCondition();
  private final Condition progress = lock.newCondition();
  private final Outbox outbox = new Outbox();
  private final Backoff backoff = new Backoff();

  private long lastProgress;
  private boolean closing;

  /** What went wrong last, since the latest answer. */
  private Status interruption;

  /** Is reported once the events before the refused one are durable. */
  private Supplier<RuntimeException> refusal;

  /** Makes a new exception each time, since try-with-resources cannot take the same one twice. */
  private Supplier<RuntimeException> stopped;

  Sender(Channel channel, long maxBytes, long patience) {
    this.channel = channel;
    this.maxBytes = maxBytes;
    this.patience = patience;
  }

  void start() {
    Thread thread = new Thread(this::run, "changehub-publisher");
    thread.setDaemon(true);
    thread.start();
  }

  /** Returns the index of the last. An empty list stands for one skipped event. */
  long enqueue(List<byte[]> events) throws InterruptedException {
    long bytes = Outbox.cost(events);
    lock.lockInterruptibly();
    try {
      while (stopped == null && !closing && (refusal != null || !outbox.hasRoom(bytes, maxBytes))) {
        progress.await();
      }
      if (closing) {
        throw new IllegalStateException("the publisher is closed");
      }
      if (stopped != null) {
        throw stopped.get();
      }
      if (events.isEmpty()) {
        outbox.skip();
      } else {
        if (outbox.isEmpty()) {
          lastProgress = System.nanoTime();
        }
        outbox.add(events, bytes);
        if (outbox.canSend()) {
          work.signal();
        }
      }
      return outbox.published() - 1;
    } finally {
      lock.unlock();
    }
  }

  void awaitAccepted(long count) throws InterruptedException {
    lock.lock();
    try {
      while (outbox.accepted() < count) {
        if (stopped != null) {
          throw stopped.get();
        }
        progress.await();
      }
    } finally {
      lock.unlock();
    }
  }

  Publisher.Totals totals() {
    lock.lock();
    try {
      return outbox.totals();
    } finally {
      lock.unlock();
    }
  }

  void close() {
    lock.lock();
    try {
      closing = true;
      work.signal();
      progress.signalAll();
      awaitAccepted(outbox.published());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      stop(Status.CANCELLED.withDescription("closing was interrupted"));
      throw stopped.get();
    } finally {
      lock.unlock();
    }
  }

  private void stop(Status cause) {
    if (stopped == null) {
      long accepted = outbox.accepted();
      long unconfirmed = outbox.published() - accepted;
      stopped = () -> new StoppedException(cause, accepted, unconfirmed);
    }
    work.signal();
    progress.signalAll();
  }

  private void run() {
    lock.lock();
    try {
      while (goesOn()) {
        if (outbox.isEmpty()) {
          work.await();
        } else {
          Attempt attempt = new Attempt();
          attempt.send();
          outbox.rewind();
          if (goesOn() && !outbox.isEmpty()) {
            recover(attempt.status, attempt.trailers);
          }
        }
      }
    } catch (InterruptedException | IOException | RuntimeException | Error e) {
      stop(Errors.crashed(e));
    } finally {
      lock.unlock();
    }
  }

  private long patienceLeft() {
    return outbox.isEmpty() ? Long.MAX_VALUE : patience - (System.nanoTime() - lastProgress);
  }

  private boolean goesOn() {
    if (stopped == null && refusal != null && outbox.isEmpty()) {
      stopped = refusal;
      progress.signalAll();
    } else if (patienceLeft() <= 0) {
      stop(Errors.gaveUp(patience, interruption));
    }
    return stopped == null && !(closing && outbox.isEmpty());
  }

  /** Gets past what ended a stream, or stops. */
  private void recover(Status status, Metadata trailers) throws InterruptedException {
    if (Errors.isTransient(status) || Rpc.text(trailers, "changehub-retry") != null) {
      if (interruption == null) {
        Errors.LOG.log(System.Logger.Level.WARNING, "publishing waits: " + Errors.describe(status));
        backoff.reset();
      }
      interruption = status;
      for (long left = backoff.nextNanos(); left > 0 && stopped == null; ) {
        left = work.awaitNanos(left);
      }
    } else if (!adapt(status, trailers)) {
      stop(status);
    }
  }

  private boolean adapt(Status status, Metadata trailers) {
    if (Rpc.text(trailers, "changehub-expected-sequence") != null) {
      // Every earlier request was answered, so the hub has forgotten this producer.
      return outbox.renumber();
    }
    String blamed = Rpc.text(trailers, "changehub-event-index");
    Status.Code code = status.getCode();
    boolean tooLarge =
        Rpc.text(trailers, "changehub-split") != null
            || blamed == null
                && (code == Status.Code.OUT_OF_RANGE || code == Status.Code.RESOURCE_EXHAUSTED);
    if (tooLarge && outbox.halve()) {
      return true;
    }
    if (blamed == null ? !tooLarge : !blamed.matches("[0-9]{1,9}")) {
      return false;
    }
    Outbox.Refusal refused = outbox.refuse(blamed == null ? 0 : Integer.parseInt(blamed));
    if (refused != null) {
      Status reason =
          status.withDescription(Errors.describe(status).replaceFirst("^event [0-9]+: ", ""));
      refusal =
          () -> new RefusedException(reason, refused.index(), refused.accepted(), refused.event());
    }
    return refused != null;
  }

  /** One stream. */
  private final class Attempt implements Rpc.Listener {
    private Status status;
    private Metadata trailers;

    /** Returns when the stream or the publisher has ended. gRPC is called without the lock. */
    void send() throws InterruptedException, IOException {
      Rpc rpc = null;
      try {
        while (status == null && goesOn()) {
          if (!outbox.canSend()) {
            work.awaitNanos(patienceLeft());
            continue;
          }
          Outbox.Request request = outbox.next();
          lock.unlock();
          try {
            if (rpc == null) {
              rpc = new Rpc(channel, HubServiceGrpc.getPublishStreamMethod(), this);
            }
            rpc.send(request.encode());
          } finally {
            lock.lock();
          }
        }
      } finally {
        lock.unlock();
        try {
          if (rpc != null) {
            rpc.cancel();
          }
        } finally {
          lock.lock();
        }
      }
    }

    @Override
    public void message(byte[] message) throws IOException {
      PublishResponse response = PublishResponse.parseFrom(message);
      lock.lock();
      try {
        if (stopped == null) {
          outbox.answered(response);
          interruption = null;
          lastProgress = System.nanoTime();
          work.signal();
          progress.signalAll();
        }
      } finally {
        lock.unlock();
      }
    }

    @Override
    public void ended(Status status, Metadata trailers) {
      lock.lock();
      try {
        this.status = Errors.unexpected(status);
        this.trailers = trailers;
        work.signal();
      } finally {
        lock.unlock();
      }
    }
  }
}
