package changehub;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import changehub.v1.Origin;
import changehub.v1.Value;
import com.google.protobuf.UnknownFieldSet;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Objects;
import java.util.Random;
import org.junit.jupiter.api.Test;

class EventTest {
  private static Event.Builder update() {
    return Event.builder("shop", "orders", Operation.UPDATE);
  }

  private static boolean changed(Object before, Object after) {
    return update().before(Map.of("a", before)).after(Map.of("a", after)).build().changed("a");
  }

  @Test
  void encodesAsTheGeneratedCodeReads() {
    long seed = Long.getLong("seed", new Random().nextLong());
    Random random = new Random(seed);
    for (int round = 0; round < 500; round++) {
      Map<String, Object> record = new HashMap<>();
      for (int fields = random.nextInt(12); fields > 0; fields--) {
        record.put(text(random), value(random));
      }
      Event event = update().before(record).build();
      Fields reread = Event.fromProto(event.toProto()).before();
      assertEquals(record.keySet(), reread.keySet(), "seed " + seed);
      record.forEach(
          (name, value) -> {
            assertTrue(Objects.deepEquals(value, reread.get(name)), "seed " + seed);
            assertTrue(Objects.deepEquals(value, event.before().get(name)), "seed " + seed);
          });
    }
  }

  /** Its length lies around those at which a length takes another byte. */
  private static String text(Random random) {
    int length = new int[] {0, 110, 16_360}[random.nextInt(3)] + random.nextInt(30);
    return "a".repeat(length) + List.of("", "é", "Ā", "🧾").get(random.nextInt(4));
  }

  private static Object value(Random random) {
    return switch (random.nextInt(9)) {
      case 0 -> null;
      case 1 -> random.nextBoolean();
      case 2 -> random.nextLong() >> random.nextInt(64);
      case 3 -> Double.longBitsToDouble(random.nextLong());
      case 4 -> text(random);
      case 5 -> text(random).getBytes(StandardCharsets.UTF_16);
      case 6 -> BigDecimal.valueOf(random.nextLong(), random.nextInt(-50, 50));
      case 7 -> Instant.ofEpochSecond(random.nextInt(), random.nextInt(1_000_000_000));
      default -> new Json("[" + random.nextLong() + "]");
    };
  }

  @Test
  void widensOtherNumbersExactly() {
    BigInteger big = BigInteger.ONE.shiftLeft(63);
    Fields fields =
        update().after(Map.of("i", 1, "f", 0.1f, "fits", big.negate(), "big", big)).build().after();
    assertEquals(
        Map.of("i", 1L, "f", (double) 0.1f, "fits", Long.MIN_VALUE, "big", new BigDecimal(big)),
        fields);
  }

  @Test
  void refusesWhatCannotBeSentExactly() {
    String half = "🧾".substring(1);
    for (Object value :
        List.of(LocalDate.EPOCH, List.of(1), half, "🧾".substring(0, 1), Instant.MAX)) {
      Exception refusal =
          assertThrows(IllegalArgumentException.class, () -> update().after(Map.of("due", value)));
      assertTrue(refusal.getMessage().startsWith("field \"due\": "), refusal.getMessage());
    }
    assertThrows(IllegalArgumentException.class, () -> update().id(half));
    assertThrows(IllegalArgumentException.class, () -> update().ttl(Duration.ofSeconds(-1)));
  }

  @Test
  void typedGettersTellNullFromAbsent() {
    Map<String, Object> record = new HashMap<>(Map.of("total", 12));
    record.put("note", null);
    Fields fields = update().after(record).build().after();
    assertNull(fields.getString("note"));
    assertEquals(new BigDecimal("12"), fields.getDecimal("total"));
    assertThrows(NoSuchElementException.class, () -> fields.getString("other"));
    assertThrows(ClassCastException.class, () -> fields.getString("total"));
  }

  @Test
  void comparesDoublesByTheirShortestDigits() {
    assertFalse(changed(2e23, new BigDecimal("2e23")));
    assertFalse(changed(Double.MIN_VALUE, new BigDecimal("5e-324")));
    assertTrue(changed(0.1, new BigDecimal(0.1)));
    assertTrue(changed(Double.POSITIVE_INFINITY, Double.NEGATIVE_INFINITY));
  }

  @Test
  void keepsEverythingInItsCopy() {
    Value huge = Value.newBuilder().setDecimalValue("1e99999999999").build();
    Event full =
        update()
            .after(Map.of("huge", huge))
            .keyFields("a", "b")
            .id("7")
            .time(Instant.EPOCH)
            .origin(Origin.newBuilder().setUser("u").build())
            .company("100")
            .division("A")
            .attribute("k", "v")
            .payload(new byte[] {1}, "x/y")
            .orderingKey("o")
            .priority(2)
            .ttl(Duration.ofNanos(5))
            .build();
    UnknownFieldSet newer =
        UnknownFieldSet.newBuilder()
            .addField(99, UnknownFieldSet.Field.newBuilder().addVarint(1).build())
            .build();
    changehub.v1.Event message = full.toProto().toBuilder().setUnknownFields(newer).build();
    Event event = Event.fromProto(message);
    assertEquals(message, event.toBuilder().build().toProto());
    assertEquals(huge, event.after().get("huge"));
    assertEquals(
        List.of("7", "u", "100", "A", "x/y", "o"),
        List.of(
            event.id(),
            event.origin().getUser(),
            event.company(),
            event.division(),
            event.contentType(),
            event.orderingKey()));
    assertEquals(
        List.of(Instant.EPOCH, Duration.ofNanos(5), 2, Map.of("k", "v")),
        List.of(
            event.time().orElseThrow(),
            event.ttl().orElseThrow(),
            event.priority(),
            event.attributes()));
    assertArrayEquals(new byte[] {1}, event.payload());
  }

  @Test
  void hasEveryOperationOfTheProtocol() {
    for (var known : changehub.v1.Operation.getDescriptor().getValues()) {
      String name = Operation.ofNumber(known.getNumber()).name().replace("UNKNOWN", "UNSPECIFIED");
      assertEquals(known.getName(), "OPERATION_" + name);
    }
  }
}
