package changehub;

import changehub.v1.Value;
import com.google.protobuf.CodedOutputStream;
import com.google.protobuf.WireFormat;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Map;
import java.util.Objects;

/** Encodes records straight from Java's values, which spares three messages for each field. */
final class RecordWriter {
  private static final int VARINT = WireFormat.WIRETYPE_VARINT;
  private static final int DELIMITED = WireFormat.WIRETYPE_LENGTH_DELIMITED;

  private byte[] bytes;
  private int length;

  private RecordWriter(int fields) {
    bytes = new byte[32 * fields];
  }

  /** Returns the record as the entries of that map of an Event message. */
  static byte[] encode(int side, Map<String, ?> record) {
    RecordWriter writer = new RecordWriter(record.size());
    record.forEach((name, value) -> writer.entry(side, name, value));
    return Arrays.copyOf(writer.bytes, writer.length);
  }

  private void entry(int side, String name, Object value) {
    try {
      final int entry = begin(side);
      text(Fields.ENTRY_KEY, Objects.requireNonNull(name, "a field's name"));
      int message = begin(Fields.ENTRY_VALUE);
      value(value);
      end(message);
      end(entry);
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException("field \"" + name + "\": " + e.getMessage(), e);
    }
  }

  private void value(Object value) {
    if (value instanceof String text) {
      text(Value.STRING_VALUE_FIELD_NUMBER, text);
    } else if (value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte) {
      whole(((Number) value).longValue());
    } else if (value instanceof BigDecimal decimal) {
      text(Value.DECIMAL_VALUE_FIELD_NUMBER, decimal.toString());
    } else if (value == null) {
      tag(Value.NULL_VALUE_FIELD_NUMBER, VARINT);
      varint(0);
    } else if (value instanceof Boolean truth) {
      tag(Value.BOOL_VALUE_FIELD_NUMBER, VARINT);
      varint(truth ? 1 : 0);
    } else if (value instanceof Double || value instanceof Float) {
      real(((Number) value).doubleValue());
    } else if (value instanceof Instant time) {
      delimited(Value.TIMESTAMP_VALUE_FIELD_NUMBER, Times.toProto(time).toByteArray());
    } else if (value instanceof byte[] contents) {
      delimited(Value.BYTES_VALUE_FIELD_NUMBER, contents);
    } else if (value instanceof Json json) {
      text(Value.JSON_VALUE_FIELD_NUMBER, json.text());
    } else if (value instanceof BigInteger big) {
      value(big.bitLength() < Long.SIZE ? big.longValue() : new BigDecimal(big));
    } else if (value instanceof Value message) {
      raw(message.toByteArray());
    } else {
      throw new IllegalArgumentException(
          "a "
              + value.getClass().getTypeName()
              + " cannot be sent exactly; give a time as an Instant,"
              + " an array or object as a changehub.Json, and anything else as a String");
    }
  }

  private void whole(long number) {
    tag(Value.INT_VALUE_FIELD_NUMBER, VARINT);
    varint(CodedOutputStream.encodeZigZag64(number));
  }

  private void real(double number) {
    tag(Value.DOUBLE_VALUE_FIELD_NUMBER, WireFormat.WIRETYPE_FIXED64);
    reserve(Long.BYTES);
    long bits = Double.doubleToRawLongBits(number);
    for (int shift = 0; shift < Long.SIZE; shift += Byte.SIZE) {
      bytes[length++] = (byte) (bits >>> shift);
    }
  }

  private void text(int field, String text) {
    final int start = begin(field);
    int count = text.length();
    reserve(count);
    int allBits = 0;
    for (int i = 0; i < count; i++) {
      char c = text.charAt(i);
      allBits |= c;
      bytes[length + i] = (byte) c;
    }
    if (allBits < 0x80) {
      length += count;
    } else {
      raw(Text.exact("the text", text).getBytes(StandardCharsets.UTF_8));
    }
    end(start);
  }

  private void delimited(int field, byte[] contents) {
    tag(field, DELIMITED);
    varint(contents.length);
    raw(contents);
  }

  /** Leaves one byte for the length, which is nearly always enough. */
  private int begin(int field) {
    tag(field, DELIMITED);
    varint(0);
    return length;
  }

  private void end(int start) {
    int size = length - start;
    if (size < 0x80) {
      bytes[start - 1] = (byte) size;
      return;
    }
    int extra = CodedOutputStream.computeUInt32SizeNoTag(size) - 1;
    reserve(extra);
    System.arraycopy(bytes, start, bytes, start + extra, size);
    length = start - 1;
    varint(size);
    length += size;
  }

  private void tag(int field, int wireType) {
    varint(field << 3 | wireType);
  }

  private void varint(long number) {
    reserve(10);
    for (; (number & ~0x7fL) != 0; number >>>= 7) {
      bytes[length++] = (byte) (number | 0x80);
    }
    bytes[length++] = (byte) number;
  }

  private void raw(byte[] contents) {
    reserve(contents.length);
    System.arraycopy(contents, 0, bytes, length, contents.length);
    length += contents.length;
  }

  private void reserve(int more) {
    if (bytes.length - length < more) {
      bytes = Arrays.copyOf(bytes, Math.max(2 * bytes.length, Math.addExact(length, more)));
    }
  }
}
