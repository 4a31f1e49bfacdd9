package changehub;

import static org.junit.jupiter.api.Assertions.assertNotNull;

import changehub.v1.CreateSubscriberRequest;
import changehub.v1.EntryFilter;
import changehub.v1.Subscriber;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test the real hub, on loopback, and a client of it. */
abstract class WithHub {
  @TempDir Path folder;
  String address = "127.0.0.1:0";
  Client client;
  private Process hub;

  @BeforeEach
  void connect() throws Exception {
    startHub("data");
    client = Client.connect(address);
  }

  @AfterEach
  void disconnect() throws Exception {
    try {
      client.close();
    } finally {
      killHub();
    }
  }

  void startHub(String data) throws IOException {
    String binary = Objects.requireNonNull(System.getenv("CHANGEHUB_BIN"), "set CHANGEHUB_BIN");
    hub =
        new ProcessBuilder(
                binary, "serve", "--data", folder.resolve(data).toString(), "--listen", address)
            .redirectError(folder.resolve("log").toFile())
            .start();
    String line = hub.inputReader().readLine();
    assertNotNull(line, Files.readString(folder.resolve("log")));
    address = line.replace("listening on ", "");
  }

  void killHub() throws InterruptedException {
    hub.destroyForcibly().waitFor();
  }

  static Subscriber.Builder billing() {
    return Subscriber.newBuilder()
        .setName("billing")
        .addSubscriptions(Selector.parse("shop:orders"));
  }

  void create(Subscriber.Builder subscriber) {
    client
        .admin()
        .createSubscriber(CreateSubscriberRequest.newBuilder().setSubscriber(subscriber).build());
  }

  static Event order(long id) {
    return Event.builder("shop", "orders", Operation.CREATE)
        .keyFields("id")
        .after(Map.of("id", id))
        .build();
  }

  static long id(Delivery delivery) {
    return delivery.event().record().getLong("id");
  }

  static List<Long> range(long count) {
    return LongStream.range(0, count).boxed().toList();
  }

  void publishOrders(int count) throws InterruptedException {
    try (Publisher publisher = client.publisher().start()) {
      for (int id = 0; id < count; id++) {
        publisher.publish(order(id));
      }
    }
  }

  /** The ids that the journal of billing holds. */
  List<Long> journal() {
    return client
        .entries("billing", EntryFilter.getDefaultInstance())
        .map(entry -> Event.fromProto(entry.getDelivery().getEvent()).after().getLong("id"))
        .toList();
  }
}
