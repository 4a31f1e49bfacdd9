package changehub;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import changehub.v1.Entry;
import changehub.v1.EntryFilter;
import changehub.v1.EntryState;
import changehub.v1.Ordering;
import changehub.v1.RetryPolicy;
import changehub.v1.Subscriber;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

class ConsumerTest extends WithHub {
  @Test
  void anInterruptKeepsEarlierAcksAndChargesNothing() throws Exception {
    create(billing());
    publishOrders(3);
    try (Consumer consumer = client.consumer("billing").attach()) {
      assertThrows(
          InterruptedException.class,
          () ->
              consumer.handle(
                  delivery -> {
                    if (id(delivery) == 1) {
                      Thread.currentThread().interrupt();
                      Thread.sleep(60_000);
                    }
                  }));
    }
    assertEquals(List.of(1L, 2L), journal());
    assertEquals(1, first().getDelivery().getAttempt());
  }

  @Test
  void anErrorIsChargedAndThenEndsHandling() throws Exception {
    create(billing());
    publishOrders(1);
    try (Consumer consumer = client.consumer("billing").attach()) {
      assertThrows(
          StackOverflowError.class,
          () ->
              consumer.handle(
                  delivery -> {
                    throw new StackOverflowError("too deep");
                  }));
    }
    assertEquals("java.lang.StackOverflowError: too deep", first().getFailure());
  }

  @Test
  void findsTheRejectionAmongCausesAndSendsAnyReason() throws Exception {
    create(billing());
    publishOrders(1);
    try (Consumer consumer = client.consumer("billing").attach()) {
      consumer.handle(
          delivery -> {
            consumer.stop();
            throw new CompletionException(HandlerException.reject("x" + "🧾".repeat(1 << 20)));
          });
    }
    assertEquals(EntryState.ENTRY_STATE_DEAD, first().getState());
    assertTrue(first().getFailure().startsWith("x🧾"));
  }

  @Test
  void retriesAfterTheChosenDelayAndClosesFromTheHandler() throws Exception {
    com.google.protobuf.Duration hour = Times.toProto(Duration.ofHours(1));
    create(billing().setRetry(RetryPolicy.newBuilder().setWait(hour).setMaxWait(hour)));
    publishOrders(1);
    Consumer consumer = client.consumer("billing").attach();
    consumer.handle(
        delivery -> {
          if (delivery.attempt() == 1) {
            throw HandlerException.retryAfter(Duration.ZERO, "not yet");
          }
          consumer.close();
        });
    consumer.close();
    assertEquals(List.of(), journal());
  }

  @Test
  void threadsTakeTurnsOnAnOrderedSubscriber() throws Exception {
    assertEquals(range(2000), shareAmongThreads(Ordering.ORDERING_ORDERED));
  }

  @Test
  void threadsShareAnUnorderedSubscriber() throws Exception {
    assertEquals(
        range(2000), shareAmongThreads(Ordering.ORDERING_UNORDERED).stream().sorted().toList());
  }

  @Test
  void givesUpReconnecting() throws Exception {
    Consumer consumer =
        client.consumer("billing").select("*").giveUpAfter(Duration.ofMillis(200)).attach();
    killHub();
    Status status =
        assertThrows(StatusRuntimeException.class, () -> consumer.handle(delivery -> {}))
            .getStatus();
    assertEquals(Status.Code.DEADLINE_EXCEEDED, status.getCode());
    assertThrows(StatusRuntimeException.class, consumer::close);
  }

  @Test
  void selectsByCondition() throws Exception {
    client.consumer("billing").select("shop:orders:C", "after.id == 2").attach().close();
    publishOrders(4);
    assertEquals(List.of(2L), journal());
    assertEquals(List.of("billing"), client.subscribers().map(Subscriber::getName).toList());
  }

  private List<Long> shareAmongThreads(Ordering ordering) throws Exception {
    create(billing().setOrdering(ordering));
    publishOrders(2000);
    List<Long> seen = Collections.synchronizedList(new ArrayList<>());
    ExecutorService pool = Executors.newCachedThreadPool();
    try (Consumer consumer = client.consumer("billing").maxInFlight(64).attach()) {
      Callable<Void> worker =
          () -> {
            consumer.handleBatch(
                7,
                batch -> {
                  batch.forEach(delivery -> seen.add(id(delivery)));
                  if (seen.size() >= 2000) {
                    consumer.stop();
                  }
                });
            return null;
          };
      for (Future<Void> result : pool.invokeAll(Collections.nCopies(4, worker))) {
        result.get();
      }
    } finally {
      pool.shutdownNow();
    }
    assertEquals(List.of(), journal());
    return seen;
  }

  private Entry first() {
    return client.entries("billing", EntryFilter.getDefaultInstance()).findFirst().orElseThrow();
  }
}
