package changehub.tools;

import changehub.Client;
import changehub.Consumer;
import changehub.Event;
import changehub.Operation;
import changehub.Publisher;
import changehub.v1.DeleteSubscriberRequest;
import changehub.v1.GetSubscriberRequest;
import java.util.function.LongConsumer;

/** The benchmark's work through this client, with its defaults. */
final class HubQueue implements Bench.Queue {
  private final Client client;
  private final String name;

  HubQueue(String address, String name) throws InterruptedException {
    this.client = Client.connect(address);
    this.name = name;
    client.consumer(name).select(name + ":*").attach().close();
  }

  @Override
  public void publish(int events) throws InterruptedException {
    try (Publisher publisher = client.publisher().start()) {
      for (int number = 0; number < events; number++) {
        publisher.publish(
            Event.builder(name, "MITMAS", Operation.UPDATE)
                .keyFields("cono", "orno")
                .before(Row.of(number, "10").toMap())
                .after(Row.of(number, "20").toMap())
                .build());
      }
    }
  }

  @Override
  public void consume(int events, LongConsumer check) throws InterruptedException {
    try (Consumer consumer = client.consumer(name).attach()) {
      consumer.handle(
          delivery -> {
            check.accept(delivery.event().after().getLong("orno"));
            if (delivery.offset() == events) {
              consumer.stop();
            }
          });
    }
    GetSubscriberRequest request = GetSubscriberRequest.newBuilder().setName(name).build();
    if (client.admin().getSubscriber(request).getStatus().getDepth() > 0) {
      throw new AssertionError("events are left in the journal");
    }
  }

  @Override
  public void remove() {
    try (client) {
      client
          .admin()
          .deleteSubscriber(
              DeleteSubscriberRequest.newBuilder().setName(name).setForce(true).build());
    }
  }
}
