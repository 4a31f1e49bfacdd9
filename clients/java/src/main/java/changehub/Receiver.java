package changehub;

import changehub.v1.Attach;
import changehub.v1.HubServiceGrpc;
import changehub.v1.Settlement;
import changehub.v1.SubscribeRequest;
import changehub.v1.SubscribeResponse;
import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import io.grpc.Channel;
import io.grpc.Metadata;
import io.grpc.Status;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Keeps a consumer attached, from a thread of its own that also sends settlements and extensions.
 * Streams are read ahead of the handlers, so a rewind takes stale deliveries away at once.
 */
final class Receiver {
  private static final long SECOND = TimeUnit.SECONDS.toNanos(1);
  private static final long CLOSE_TIMEOUT = 30 * SECOND;

  /** How long settlements gather while there is more to handle. */
  private static final long LINGER = TimeUnit.MILLISECONDS.toNanos(1);

  private final Channel channel;
  private final long maxExtension;
  private final long patience;
  private final CompletableFuture<Status> firstAnswer = new CompletableFuture<>();
  private final Thread thread = new Thread(this::run, "changehub-consumer");

  private final ReentrantLock lock = new ReentrantLock();
  private final Condition news = lock.newCondition();
  private final Condition work = lock.newCondition();
  private final List<Session.Call> running = new ArrayList<>();

  private Attach attach;
  private Session session = new Session();
  private int asking;
  private boolean stopping;
  private boolean ended;

  /** What ended the consumer by itself. */
  private Status failure;

  /** Why the last settlements may not be durable. */
  private Status unconfirmed;

  Receiver(Channel channel, Attach attach, long maxExtension, long patience) {
    this.channel = channel;
    this.attach = attach;
    this.maxExtension = maxExtension;
    this.patience = patience;
  }

  void start() throws InterruptedException {
    thread.setDaemon(true);
    thread.start();
    try {
      Client.awaitFirstAnswer(firstAnswer);
    } catch (InterruptedException | RuntimeException e) {
      stop();
      throw e;
    }
  }

  /** Waits for deliveries. It returns null once the consumer is stopped. */
  Session.Call begin(int most) throws InterruptedException {
    lock.lockInterruptibly();
    try {
      while (!stopping && !ended && !canBegin()) {
        asking++;
        work.signal();
        try {
          news.await();
        } finally {
          asking--;
        }
      }
      if (failure != null) {
        throw failure.asRuntimeException();
      }
      if (stopping) {
        return null;
      }
      Session.Call call = session.take(most);
      running.add(call);
      return call;
    } finally {
      lock.unlock();
    }
  }

  /** Also waits for calls whose leases have ended, which their records' next events could pass. */
  private boolean canBegin() {
    for (Session.Call call : running) {
      if (session.ordered || !call.holdsLeases()) {
        return false;
      }
    }
    return session.hasDeliveries();
  }

  void finish(Session.Call call, Outcome outcome) {
    lock.lock();
    try {
      final boolean wasQuiet = !session.hasSettlements();
      call.session.settle(call, outcome);
      running.remove(call);
      if (wasQuiet || stopping || !session.hasDeliveries()) {
        work.signal();
      }
      if (stopping || canBegin()) {
        news.signalAll();
      }
    } finally {
      lock.unlock();
    }
  }

  void stop() {
    lock.lock();
    try {
      stopping = true;
      news.signalAll();
      work.signal();
    } finally {
      lock.unlock();
    }
  }

  /** Returns false in a handler, which cannot wait for itself. */
  boolean awaitEnd() throws InterruptedException {
    lock.lock();
    try {
      if (running.stream().anyMatch(call -> call.thread == Thread.currentThread())) {
        return false;
      }
      for (long left = CLOSE_TIMEOUT; !running.isEmpty(); left = news.awaitNanos(left)) {
        if (left <= 0) {
          throw Status.DEADLINE_EXCEEDED
              .withDescription("a handler is still running, and its events may come again")
              .asRuntimeException();
        }
      }
      while (!ended) {
        news.await();
      }
      if (failure != null || unconfirmed != null) {
        throw Objects.requireNonNullElse(failure, unconfirmed).asRuntimeException();
      }
      return true;
    } finally {
      lock.unlock();
    }
  }

  private void run() {
    lock.lock();
    try {
      failure = receiveUntilStopped();
    } catch (InterruptedException | RuntimeException | Error e) {
      failure = Errors.crashed(e);
    } finally {
      ended = true;
      session.end();
      firstAnswer.complete(Objects.requireNonNullElse(failure, Status.CANCELLED));
      news.signalAll();
      lock.unlock();
    }
  }

  /** Returns null after a stop, or else what failed. */
  private Status receiveUntilStopped() throws InterruptedException {
    Backoff backoff = new Backoff();
    long lostSince = System.nanoTime();
    while (!stopping) {
      final long began = System.nanoTime();
      Attachment stream = new Attachment();
      Status status = stream.serve();
      boolean passes = Errors.isTransient(status) || stream.refusedForNow;
      if (!status.isOk() && (!passes || !firstAnswer.isDone())) {
        return status;
      }
      if (stream.attached) {
        if (!status.isOk() && !stopping) {
          Errors.LOG.log(
              System.Logger.Level.WARNING,
              attach.getSubscriber() + " reconnects: " + Errors.describe(status));
        }
        if (System.nanoTime() - began > SECOND) {
          backoff.reset();
        }
        // The hub ends the stream of a consumer that hangs. Coming back unasked would use up
        // healthy events' attempts.
        while (!running.isEmpty() || !stopping && asking == 0) {
          work.await();
        }
        unconfirmed =
            status.isOk() || !session.hasSettled
                ? null
                : status.withDescription(
                    "the hub did not confirm the settlements: " + Errors.describe(status));
        lostSince = System.nanoTime();
      } else if (!stopping && System.nanoTime() - lostSince >= patience) {
        return Errors.gaveUp(patience, status);
      }
      for (long left = backoff.nextNanos(); left > 0 && !stopping; ) {
        left = work.awaitNanos(left);
      }
    }
    return null;
  }

  /** Calls gRPC, which may call back from another thread. */
  private void unlocked(Runnable action) {
    lock.unlock();
    try {
      action.run();
    } finally {
      lock.lock();
    }
  }

  /** One stream. */
  private final class Attachment implements Rpc.Listener {
    private final Session own = new Session();
    private Rpc rpc;
    private boolean attached;
    private boolean refusedForNow;
    private Status status;

    /** Returns OK if the consumer ended the stream, and nothing is left for the hub to confirm. */
    Status serve() throws InterruptedException {
      unlocked(() -> rpc = new Rpc(channel, HubServiceGrpc.getSubscribeMethod(), this));
      try {
        byte[] request = SubscribeRequest.newBuilder().setAttach(attach).build().toByteArray();
        unlocked(() -> rpc.send(request));
        for (long left = Client.ANSWER_TIMEOUT; !attached && status == null; ) {
          if (stopping || left <= 0) {
            return stopping ? Status.OK : Errors.gaveUp(Client.ANSWER_TIMEOUT, null);
          }
          left = work.awaitNanos(left);
        }
        sendSettlements();
        for (long left = CLOSE_TIMEOUT; status == null; left = work.awaitNanos(left)) {
          if (left <= 0) {
            return Errors.gaveUp(CLOSE_TIMEOUT, null);
          }
        }
        return status;
      } finally {
        own.end();
        unlocked(rpc::cancel);
      }
    }

    /** Returns when the stream has ended or is half-closed. */
    private void sendSettlements() throws InterruptedException {
      // At least once a second, since an operator may shorten the deadline while the stream lasts.
      long period = Math.min(own.deadline / 4, SECOND);
      long nextTick = System.nanoTime() + period;
      while (status == null) {
        long now = System.nanoTime();
        if (now - nextTick >= 0) {
          own.tick(now, running, maxExtension);
          nextTick = now + period;
        }
        if (stopping && running.isEmpty()) {
          own.end();
        }
        if (own.hasSettlements()) {
          if (own.hasDeliveries()) {
            work.awaitNanos(LINGER);
          }
          List<Settlement.Builder> settlements = own.drainSettlements();
          unlocked(() -> settlements.forEach(this::send));
        } else if (own.ending) {
          unlocked(rpc::halfClose);
          return;
        } else {
          work.awaitNanos(nextTick - now);
        }
      }
    }

    private void send(Settlement.Builder settlement) {
      rpc.send(SubscribeRequest.newBuilder().setSettle(settlement).build().toByteArray());
    }

    @Override
    public void headers(Metadata headers) {
      String ordering = Rpc.text(headers, "changehub-ordering");
      String deadline = Rpc.text(headers, "changehub-ack-deadline-ms");
      lock.lock();
      try {
        own.ordered = ordering == null || ordering.equals("ordered");
        if (deadline != null && deadline.matches("[1-9][0-9]{0,17}")) {
          own.deadline = TimeUnit.MILLISECONDS.toNanos(Long.parseLong(deadline));
        }
      } finally {
        lock.unlock();
      }
    }

    @Override
    public void message(byte[] message) throws IOException {
      List<Delivery> deliveries = new ArrayList<>();
      boolean rewound = false;
      CodedInputStream in = CodedInputStream.newInstance(message);
      for (int tag; (tag = in.readTag()) != 0; ) {
        switch (WireFormat.getTagFieldNumber(tag)) {
          case SubscribeResponse.DELIVERIES_FIELD_NUMBER -> {
            int outer = in.pushLimit(in.readRawVarint32());
            deliveries.add(Delivery.read(in, message));
            in.popLimit(outer);
          }
          case SubscribeResponse.REWOUND_FIELD_NUMBER -> rewound = in.readBool();
          default -> in.skipField(tag);
        }
      }
      lock.lock();
      try {
        if (!attached && !own.ending) {
          attached = true;
          session = own;
          // Reconnecting must neither bring back a deleted subscriber nor trip over a changed one.
          attach = attach.toBuilder().clearSubscriptions().build();
          firstAnswer.complete(Status.OK);
          work.signal();
        }
        own.receive(deliveries, rewound);
        news.signalAll();
      } finally {
        lock.unlock();
      }
    }

    @Override
    public void ended(Status status, Metadata trailers) {
      lock.lock();
      try {
        this.status = own.ending ? status : Errors.unexpected(status);
        refusedForNow = Rpc.text(trailers, "changehub-retry") != null;
        own.end();
        work.signal();
      } finally {
        lock.unlock();
      }
    }
  }
}
