package changehub;

import changehub.v1.Value;
import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.util.List;
import java.util.Objects;

/** Converts and compares the values of fields. */
final class Values {
  private Values() {}

  /** Returns the message itself where no Java type can hold it. */
  static Object fromProto(Value value) {
    return switch (value.getKindCase()) {
      case NULL_VALUE -> null;
      case BOOL_VALUE -> value.getBoolValue();
      case INT_VALUE -> value.getIntValue();
      case DOUBLE_VALUE -> value.getDoubleValue();
      case STRING_VALUE -> value.getStringValue();
      case BYTES_VALUE -> value.getBytesValue().toByteArray();
      case DECIMAL_VALUE -> decimal(value);
      case TIMESTAMP_VALUE -> Times.fromProto(value.getTimestampValue());
      case JSON_VALUE -> new Json(value.getJsonValue());
      case KIND_NOT_SET -> value;
    };
  }

  private static Object decimal(Value value) {
    try {
      return new BigDecimal(value.getDecimalValue());
    } catch (NumberFormatException exponentTooLarge) {
      return value;
    }
  }

  /** Compares two received values as the hub does. */
  static boolean same(Object a, Object b) {
    if (Objects.deepEquals(a, b)) {
      return true;
    }
    BigDecimal first = number(a);
    BigDecimal second = number(b);
    return first != null && second != null && first.compareTo(second) == 0;
  }

  private static BigDecimal number(Object value) {
    if (value instanceof Long whole) {
      return BigDecimal.valueOf(whole);
    }
    if (value instanceof Double real && Double.isFinite(real)) {
      return shortest(real);
    }
    return value instanceof BigDecimal decimal ? decimal : null;
  }

  /** Before Java 19, {@code Double.toString} gives more digits than needed for some, like 2e23. */
  private static BigDecimal shortest(double real) {
    BigDecimal exact = new BigDecimal(real);
    for (int digits = 1; ; digits++) {
      // At a power of two, the nearest may miss while the one further from zero reads back.
      for (RoundingMode mode : List.of(RoundingMode.HALF_UP, RoundingMode.UP)) {
        BigDecimal rounded = exact.round(new MathContext(digits, mode));
        if (Double.parseDouble(rounded.toString()) == real) {
          return rounded;
        }
      }
    }
  }
}
