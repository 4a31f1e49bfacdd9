package changehub.tools;

import changehub.Client;
import changehub.Consumer;
import changehub.Delivery;
import changehub.HandlerException;
import changehub.Publisher;
import changehub.RefusedException;
import changehub.Selector;
import changehub.v1.CreateSubscriberRequest;
import changehub.v1.GetSubscriberRequest;
import changehub.v1.Subscriber;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.grpc.StatusRuntimeException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;

/** Lets the conformance suite drive the client, by the protocol in its README. */
final class Agent {
  private final ObjectMapper json = new ObjectMapper();
  private final BlockingQueue<JsonNode> returns = new LinkedBlockingQueue<>();
  private Client client;
  private Publisher publisher;
  private CompletableFuture<Void> stopAsked;

  public static void main(String[] args) throws IOException {
    Agent agent = new Agent();
    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      agent.obey(agent.json.readTree(line));
    }
    System.exit(0);
  }

  private void obey(JsonNode command) {
    switch (command.get("do").asText()) {
      case "consume" -> {
        CompletableFuture<Void> stop = new CompletableFuture<>();
        stopAsked = stop;
        new Thread(() -> consume(command, stop)).start();
      }
      case "return" -> returns.add(command);
      case "stop" -> stopAsked.complete(null);
      default -> {
        try {
          report("ok", answer(command));
        } catch (IOException | InterruptedException | RuntimeException e) {
          report("error", describe(e));
        }
      }
    }
  }

  private Map<String, Object> answer(JsonNode command) throws IOException, InterruptedException {
    String name = command.path("name").asText();
    switch (command.get("do").asText()) {
      case "connect" -> client = connect(command);
      case "create_subscriber" -> {
        Subscriber.Builder subscriber =
            Subscriber.newBuilder()
                .setName(name)
                .addSubscriptions(Selector.parse(command.get("publisher").asText() + ":*"));
        client
            .admin()
            .createSubscriber(
                CreateSubscriberRequest.newBuilder().setSubscriber(subscriber).build());
      }
      case "get_subscriber" -> {
        GetSubscriberRequest request = GetSubscriberRequest.newBuilder().setName(name).build();
        return Map.of("depth", client.admin().getSubscriber(request).getStatus().getDepth());
      }
      case "publisher" -> {
        Publisher.Builder builder = client.publisher();
        if (command.hasNonNull("skip_unwanted")) {
          builder.skipUnwanted(client.watchInterest(command.get("skip_unwanted").asText()));
        }
        publisher = builder.start();
      }
      case "publish" -> {
        for (JsonNode event : command.get("events")) {
          publisher.publish(TextForm.event(event));
        }
      }
      case "flush" -> {
        publisher.flush();
        return Map.of("skipped", publisher.totals().skipped());
      }
      default -> throw new IllegalArgumentException("unknown command " + command.get("do"));
    }
    return Map.of();
  }

  private static Client connect(JsonNode command) throws IOException, InterruptedException {
    Client.Builder builder = Client.builder(command.get("server").asText());
    if (command.hasNonNull("token")) {
      builder.token(command.get("token").asText());
    }
    if (command.hasNonNull("ca")) {
      builder.caFile(Path.of(command.get("ca").asText()));
    }
    if (command.hasNonNull("cert")) {
      builder.clientCertificate(
          Path.of(command.get("cert").asText()), Path.of(command.get("key").asText()));
    }
    return builder.connect();
  }

  private void consume(JsonNode command, CompletableFuture<Void> stop) {
    Map<String, Object> stopped = Map.of();
    try (Consumer consumer = client.consumer(command.get("subscriber").asText()).attach()) {
      stop.thenRun(consumer::stop);
      if (command.hasNonNull("batch")) {
        consumer.handleBatch(command.get("batch").asInt(), this::handle);
      } else {
        consumer.handle(delivery -> handle(List.of(delivery)));
      }
    } catch (InterruptedException | RuntimeException e) {
      stopped = Map.of("error", describe(e));
    }
    report("stopped", stopped);
  }

  private void handle(List<Delivery> deliveries) throws IOException, InterruptedException {
    report("handle", deliveries.stream().map(TextForm::show).toList());
    JsonNode command = returns.take();
    String reason = command.path("reason").asText();
    switch (command.get("outcome").asText()) {
      case "ok" -> {}
      case "reject" -> throw HandlerException.reject(reason);
      case "unavailable" -> throw HandlerException.unavailable(reason);
      default -> throw new IOException(reason);
    }
  }

  private static Map<String, Object> describe(Exception failure) {
    Map<String, Object> error = new HashMap<>();
    error.put("message", String.valueOf(failure.getMessage()));
    if (failure instanceof StatusRuntimeException hub) {
      error.put("code", hub.getStatus().getCode().name());
    }
    if (failure instanceof RefusedException refused) {
      error.put("index", refused.index());
    }
    return error;
  }

  private synchronized void report(String key, Object value) {
    try {
      System.out.write(
          json.writeValueAsString(Map.of(key, value)).getBytes(StandardCharsets.UTF_8));
      System.out.write('\n');
      System.out.flush();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
