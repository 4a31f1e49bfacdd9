package changehub.tools;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import io.nats.client.Connection;
import io.nats.client.ConsumeOptions;
import io.nats.client.IterableConsumer;
import io.nats.client.JetStream;
import io.nats.client.Message;
import io.nats.client.Nats;
import io.nats.client.Options;
import io.nats.client.api.AckPolicy;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.PublishAck;
import io.nats.client.api.StorageType;
import io.nats.client.api.StreamConfiguration;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongConsumer;

/**
 * The benchmark's work through NATS, with its fastest settings: a file stream that is not synced
 * before it answers, asynchronous publishing, JSON through records and not maps, and one
 * acknowledgement for many events.
 */
final class NatsQueue implements Bench.Queue {
  private static final int WINDOW = 4096;
  private static final int ACK_EVERY = 256;
  private static final Duration PATIENCE = Duration.ofMinutes(1);

  private static final ObjectMapper JSON = new ObjectMapper();
  private static final ObjectWriter WRITER = JSON.writerFor(Change.class);
  private static final ObjectReader READER = JSON.readerFor(Change.class);

  record Change(
      String publisher,
      String name,
      String operation,
      List<String> keyFields,
      Row before,
      Row after) {}

  private final Connection connection;
  private final String name;

  NatsQueue(String url, String name) throws Exception {
    this.connection =
        Nats.connect(Options.builder().server(url).connectionTimeout(PATIENCE).build());
    this.name = name;
    connection
        .jetStreamManagement()
        .addStream(StreamConfiguration.builder().name(name).storageType(StorageType.File).build());
    connection
        .jetStreamManagement()
        .addOrUpdateConsumer(
            name,
            ConsumerConfiguration.builder()
                .durable(name)
                .ackPolicy(AckPolicy.All)
                .maxAckPending(4 * WINDOW)
                .build());
  }

  @Override
  public void publish(int events) throws Exception {
    JetStream stream = connection.jetStream();
    Deque<CompletableFuture<PublishAck>> unanswered = new ArrayDeque<>();
    for (int number = 0; number < events; number++) {
      Change change =
          new Change(
              name,
              "MITMAS",
              "update",
              List.of("cono", "orno"),
              Row.of(number, "10"),
              Row.of(number, "20"));
      unanswered.add(stream.publishAsync(name, WRITER.writeValueAsBytes(change)));
      if (unanswered.size() == WINDOW) {
        unanswered.removeFirst().get();
      }
    }
    for (CompletableFuture<PublishAck> answer : unanswered) {
      answer.get();
    }
  }

  @Override
  public void consume(int events, LongConsumer check) throws Exception {
    IterableConsumer messages =
        connection
            .getConsumerContext(name, name)
            .iterate(ConsumeOptions.builder().batchSize(WINDOW).build());
    for (int count = 1; count <= events; count++) {
      Message message = Objects.requireNonNull(messages.nextMessage(PATIENCE), "the next event");
      check.accept(READER.<Change>readValue(message.getData()).after().orno());
      if (count == events) {
        message.ackSync(PATIENCE);
      } else if (count % ACK_EVERY == 0) {
        message.ack();
      }
    }
    messages.close();
  }

  @Override
  public void remove() throws Exception {
    try {
      connection.jetStreamManagement().deleteStream(name);
    } finally {
      connection.close();
    }
  }
}
