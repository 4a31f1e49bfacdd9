package changehub;

import changehub.v1.Value;
import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.WireFormat;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.AbstractMap;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Set;

/**
 * The fields of a record, as a map that cannot be changed. A field that is absent is unknown, which
 * differs from one that is null: {@link #containsKey} tells them apart.
 *
 * <p>A value is null, a Boolean, Long, Double, String, byte[], BigDecimal, Instant or {@link Json}.
 * One that none of these can hold, such as a kind of a newer hub, is the generated {@link Value}.
 *
 * <p>The typed getters return null for a null. They throw {@link NoSuchElementException} for an
 * absent field and {@link ClassCastException} for one of another kind.
 */
public final class Fields extends AbstractMap<String, Object> {
  static final int ENTRY_KEY = 1;
  static final int ENTRY_VALUE = 2;

  private record Span(int start, int length) {}

  private final byte[] event;
  private final Map<String, Span> spans = new LinkedHashMap<>(32);

  /** Finds the entries of one map in an Event message. Values are decoded when asked for. */
  Fields(byte[] event, int side) {
    this.event = event;
    CodedInputStream in = CodedInputStream.newInstance(event);
    try {
      for (int tag; (tag = in.readTag()) != 0; ) {
        if (WireFormat.getTagFieldNumber(tag) == side) {
          int outer = in.pushLimit(in.readRawVarint32());
          readEntry(in);
          in.popLimit(outer);
        } else {
          in.skipField(tag);
        }
      }
    } catch (IOException e) {
      throw Errors.malformed(e).asRuntimeException();
    }
  }

  private void readEntry(CodedInputStream in) throws IOException {
    String name = "";
    int start = 0;
    int length = 0;
    for (int tag; (tag = in.readTag()) != 0; ) {
      switch (WireFormat.getTagFieldNumber(tag)) {
        case ENTRY_KEY -> name = in.readString();
        case ENTRY_VALUE -> {
          length = in.readRawVarint32();
          start = in.getTotalBytesRead();
          in.skipRawBytes(length);
        }
        default -> in.skipField(tag);
      }
    }
    spans.put(name, new Span(start, length));
  }

  private Object decode(Span span) {
    try {
      return Values.fromProto(Value.parser().parseFrom(event, span.start, span.length));
    } catch (InvalidProtocolBufferException e) {
      throw Errors.malformed(e).asRuntimeException();
    }
  }

  /** Whether both have the field with the very same bytes, which spares decoding it. */
  boolean isIdentical(String name, Fields other) {
    Span a = spans.get(name);
    Span b = other.spans.get(name);
    return a != null
        && b != null
        && Arrays.equals(
            event, a.start, a.start + a.length, other.event, b.start, b.start + b.length);
  }

  @Override
  public Object get(Object name) {
    Span span = spans.get(name);
    return span == null ? null : decode(span);
  }

  @Override
  public boolean containsKey(Object name) {
    return spans.containsKey(name);
  }

  @Override
  public Set<String> keySet() {
    return Collections.unmodifiableSet(spans.keySet());
  }

  @Override
  public int size() {
    return spans.size();
  }

  @Override
  public Set<Map.Entry<String, Object>> entrySet() {
    Map<String, Object> values = new LinkedHashMap<>();
    spans.forEach((name, span) -> values.put(name, decode(span)));
    return Collections.unmodifiableMap(values).entrySet();
  }

  /** Returns a bool. */
  public Boolean getBoolean(String name) {
    return cast(name, Boolean.class);
  }

  /** Returns an int. */
  public Long getLong(String name) {
    return cast(name, Long.class);
  }

  /** Returns a double. */
  public Double getDouble(String name) {
    return cast(name, Double.class);
  }

  /** Returns a decimal or an int, since JSON sources send a whole amount as the latter. */
  public BigDecimal getDecimal(String name) {
    return get(name) instanceof Long whole
        ? BigDecimal.valueOf(whole)
        : cast(name, BigDecimal.class);
  }

  /** Returns a string. */
  public String getString(String name) {
    return cast(name, String.class);
  }

  /** Returns a copy of bytes. */
  public byte[] getBytes(String name) {
    return cast(name, byte[].class);
  }

  /** Returns a timestamp. */
  public Instant getInstant(String name) {
    return cast(name, Instant.class);
  }

  /** Returns an array or object. */
  public Json getJson(String name) {
    return cast(name, Json.class);
  }

  private <T> T cast(String name, Class<T> type) {
    Object value = get(name);
    if (value == null && !containsKey(name)) {
      throw new NoSuchElementException("the record has no field \"" + name + "\"");
    }
    if (value != null && !type.isInstance(value)) {
      throw new ClassCastException(
          "field \"%s\" is of type %s, not %s"
              .formatted(name, value.getClass().getSimpleName(), type.getSimpleName()));
    }
    return type.cast(value);
  }
}
