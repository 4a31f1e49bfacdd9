package changehub;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import changehub.v1.CreateSubscriberRequest;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class PublisherTest extends WithHub {
  private static final Event NAMELESS = order(9).toBuilder().name("").build();

  @Test
  void closingTheClientFlushesItsPublishers() throws Exception {
    create(billing());
    Publisher publisher;
    try (Client other = Client.connect(address)) {
      publisher = other.publisher().maxBufferedBytes(2000).start();
      for (long id = 0; id < 250; id++) {
        assertEquals(id, publisher.publish(order(id)));
      }
    }
    assertEquals(range(250), journal());
    assertEquals(new Publisher.Totals(250, 250, 0, 250, 0, 0), publisher.totals());
    assertThrows(IllegalStateException.class, () -> publisher.publish(order(0)));
  }

  @Test
  void refusesAnAtomicGroupWhole() throws Exception {
    create(billing());
    RefusedException refused =
        assertThrows(
            RefusedException.class,
            () -> {
              try (Publisher publisher = client.publisher().start()) {
                publisher.publishAtomic(List.of(order(0), order(1)));
                publisher.publishAtomic(List.of(order(2), NAMELESS, order(4)));
                publisher.flush();
              }
            });
    assertEquals(List.of(3L, 2L), List.of(refused.index(), refused.accepted()));
    assertEquals(NAMELESS, refused.event());
    assertEquals(range(2), journal());
  }

  @Test
  void goesOnWhenTheHubHasForgottenIt() throws Exception {
    try (Publisher publisher = client.publisher().start()) {
      publisher.awaitDurable(publisher.publish(order(7)));
      killHub();
      startHub("empty");
      client
          .admin()
          .withWaitForReady()
          .createSubscriber(CreateSubscriberRequest.newBuilder().setSubscriber(billing()).build());
      publisher.publish(order(0));
    }
    assertEquals(range(1), journal());
  }

  @Test
  void givesUpAndCountsWhatIsUnconfirmed() throws Exception {
    Publisher publisher = client.publisher().giveUpAfter(Duration.ofMillis(200)).start();
    killHub();
    publisher.publishAtomic(List.of(order(0), order(1)));
    StoppedException stopped = assertThrows(StoppedException.class, publisher::close);
    assertEquals(Status.Code.DEADLINE_EXCEEDED, stopped.getStatus().getCode());
    assertEquals(List.of(0L, 2L), List.of(stopped.accepted(), stopped.unconfirmed()));
  }

  @Test
  void anInterruptedCloseDoesNotPassForSuccess() throws Exception {
    Publisher publisher = client.publisher().start();
    killHub();
    publisher.publish(order(0));
    Thread.currentThread().interrupt();
    assertEquals(1, assertThrows(StoppedException.class, publisher::close).unconfirmed());
    assertTrue(Thread.interrupted());
  }

  @Test
  void connectingNamesTheCause() throws Exception {
    killHub();
    String message =
        assertThrows(StatusRuntimeException.class, () -> Client.connect(address)).getMessage();
    assertTrue(message.contains(address) && message.contains("refused"), message);
  }
}
