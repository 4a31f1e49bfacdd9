package changehub.tools;

import changehub.Delivery;
import changehub.Event;
import changehub.Json;
import changehub.Operation;
import com.fasterxml.jackson.databind.JsonNode;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** The conformance suite's notation for events and values. */
final class TextForm {
  private TextForm() {}

  static Event event(JsonNode json) {
    List<String> keyFields = new ArrayList<>();
    json.get("key_fields").forEach(name -> keyFields.add(name.asText()));
    Operation operation =
        Operation.valueOf(json.get("operation").asText().toUpperCase(Locale.ROOT));
    return Event.builder(json.get("publisher").asText(), json.get("name").asText(), operation)
        .keyFields(keyFields.toArray(String[]::new))
        .before(fields(json.get("before")))
        .after(fields(json.get("after")))
        .build();
  }

  static Map<String, Object> show(Delivery delivery) {
    Event event = delivery.event();
    Map<String, Object> shown =
        Map.of(
            "publisher", event.publisher(),
            "name", event.name(),
            "operation", event.operation().name().toLowerCase(Locale.ROOT),
            "key_fields", event.keyFields(),
            "before", showFields(event.before()),
            "after", showFields(event.after()));
    return Map.of(
        "offset",
        delivery.offset(),
        "attempt",
        delivery.attempt(),
        "event",
        shown,
        "changed",
        event.changedFields());
  }

  private static Map<String, Object> fields(JsonNode json) {
    Map<String, Object> fields = new LinkedHashMap<>();
    json.properties()
        .forEach(field -> fields.put(field.getKey(), value(field.getValue().asText())));
    return fields;
  }

  private static Object value(String form) {
    String[] parts = form.split(":", 2);
    String text = parts[1];
    return switch (parts[0]) {
      case "null" -> null;
      case "bool" -> Boolean.valueOf(text);
      case "int" -> Long.valueOf(text);
      case "double" -> Double.longBitsToDouble(HexFormat.fromHexDigitsToLong(text));
      case "string" -> text;
      case "bytes" -> Base64.getDecoder().decode(text);
      case "decimal" -> new BigDecimal(text);
      case "timestamp" ->
          Instant.ofEpochSecond(
              Long.parseLong(text.split(",")[0]), Long.parseLong(text.split(",")[1]));
      case "json" -> new Json(text);
      default -> throw new IllegalArgumentException("unknown kind " + parts[0]);
    };
  }

  private static Map<String, String> showFields(Map<String, Object> fields) {
    Map<String, String> shown = new LinkedHashMap<>();
    fields.forEach((name, value) -> shown.put(name, showValue(value)));
    return shown;
  }

  private static String showValue(Object value) {
    if (value == null) {
      return "null:";
    } else if (value instanceof Boolean) {
      return "bool:" + value;
    } else if (value instanceof Long) {
      return "int:" + value;
    } else if (value instanceof Double real) {
      return "double:" + HexFormat.of().toHexDigits(Double.doubleToRawLongBits(real));
    } else if (value instanceof String) {
      return "string:" + value;
    } else if (value instanceof byte[] bytes) {
      return "bytes:" + Base64.getEncoder().encodeToString(bytes);
    } else if (value instanceof BigDecimal) {
      return "decimal:" + value;
    } else if (value instanceof Instant time) {
      return "timestamp:" + time.getEpochSecond() + "," + time.getNano();
    }
    return "json:" + ((Json) value).text();
  }
}
