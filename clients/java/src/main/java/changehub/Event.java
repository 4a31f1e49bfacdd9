package changehub;

import changehub.v1.Origin;
import com.google.protobuf.ByteString;
import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.WireFormat;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * Something that happened: a record changed, or a program started or stopped. It cannot be changed,
 * and threads may share it. Text that is not set is empty.
 */
public final class Event {
  private static final int BEFORE = changehub.v1.Event.BEFORE_FIELD_NUMBER;
  private static final int AFTER = changehub.v1.Event.AFTER_FIELD_NUMBER;

  private final byte[] encoded;

  // Each is decoded when first asked for. The header is all but the records.
  private volatile changehub.v1.Event header;
  private volatile Fields before;
  private volatile Fields after;

  Event(byte[] encoded) {
    this.encoded = encoded;
  }

  /**
   * Begins an event.
   *
   * @param publisher the system that it happened in, such as "M3"
   * @param name the table or program that it happened to, such as "MITMAS"
   */
  public static Builder builder(String publisher, String name, Operation operation) {
    return new Builder(changehub.v1.Event.newBuilder())
        .publisher(publisher)
        .name(name)
        .operation(operation);
  }

  /** Converts an event that came from a generated stub, such as a dead letter. */
  public static Event fromProto(changehub.v1.Event message) {
    return new Event(message.toByteArray());
  }

  /** Returns the event as the generated stubs take it. */
  public changehub.v1.Event toProto() {
    try {
      return changehub.v1.Event.parseFrom(encoded);
    } catch (InvalidProtocolBufferException e) {
      throw Errors.malformed(e).asRuntimeException();
    }
  }

  /** Begins a copy, which keeps the fields of a newer hub too. */
  public Builder toBuilder() {
    return new Builder(header().toBuilder()).before(before()).after(after());
  }

  byte[] encoded() {
    return encoded;
  }

  private changehub.v1.Event header() {
    if (header == null) {
      changehub.v1.Event.Builder found = changehub.v1.Event.newBuilder();
      CodedInputStream in = CodedInputStream.newInstance(encoded);
      try {
        for (int start = 0, tag; (tag = in.readTag()) != 0; start = in.getTotalBytesRead()) {
          in.skipField(tag);
          int field = WireFormat.getTagFieldNumber(tag);
          if (field != BEFORE && field != AFTER) {
            found.mergeFrom(encoded, start, in.getTotalBytesRead() - start);
          }
        }
      } catch (IOException e) {
        throw Errors.malformed(e).asRuntimeException();
      }
      header = found.build();
    }
    return header;
  }

  /** The system that it happened in. */
  public String publisher() {
    return header().getPublisher();
  }

  /** The table or program that it happened to. */
  public String name() {
    return header().getName();
  }

  /** What happened. */
  public Operation operation() {
    return Operation.ofNumber(header().getOperationValue());
  }

  /** The record before the change. */
  public Fields before() {
    if (before == null) {
      before = new Fields(encoded, BEFORE);
    }
    return before;
  }

  /** The record after the change. */
  public Fields after() {
    if (after == null) {
      after = new Fields(encoded, AFTER);
    }
    return after;
  }

  /** The record after the change, or before it for a delete. */
  public Fields record() {
    return operation() == Operation.DELETE ? before() : after();
  }

  /**
   * Whether {@link #after} has the field, and {@link #before} lacks it or differs. Numbers are
   * compared by value, whatever their kind or trailing zeros, as by changed() in a condition.
   */
  public boolean changed(String field) {
    if (!after().containsKey(field) || after().isIdentical(field, before())) {
      return false;
    }
    return !before().containsKey(field) || !Values.same(before().get(field), after().get(field));
  }

  /** The fields for which {@link #changed} holds, sorted. */
  public List<String> changedFields() {
    return after().keySet().stream().filter(this::changed).sorted().toList();
  }

  /** The names of the primary key's fields, in key order. */
  public List<String> keyFields() {
    return List.copyOf(header().getKeyFieldsList());
  }

  /** The publisher's own identifier. */
  public String id() {
    return header().getId();
  }

  /** When it happened, by the publisher's clock. */
  public Optional<Instant> time() {
    return header().hasTime() ? Optional.of(Times.fromProto(header().getTime())) : Optional.empty();
  }

  /** The program, user and transaction that caused it. */
  public Origin origin() {
    return header().getOrigin();
  }

  /** The company that it belongs to. */
  public String company() {
    return header().getCompany();
  }

  /** The division that it belongs to. */
  public String division() {
    return header().getDivision();
  }

  /** Free metadata, such as "traceparent". */
  public Map<String, String> attributes() {
    return header().getAttributesMap();
  }

  /** A copy of the body, which the hub does not look into. */
  public byte[] payload() {
    return header().getPayload().toByteArray();
  }

  /** The payload's type. */
  public String contentType() {
    return header().getContentType();
  }

  /** What stands in for the name and primary key under per-key ordering. */
  public String orderingKey() {
    return header().getOrderingKey();
  }

  /** From 1, the most urgent, to 9, or 0 for the default. */
  public int priority() {
    return header().getPriority();
  }

  /** How long after acceptance it is still worth delivering. */
  public Optional<Duration> ttl() {
    com.google.protobuf.Duration ttl = header().getTtl();
    return header().hasTtl()
        ? Optional.of(Duration.ofSeconds(ttl.getSeconds(), ttl.getNanos()))
        : Optional.empty();
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Event event && toProto().equals(event.toProto());
  }

  @Override
  public int hashCode() {
    return toProto().hashCode();
  }

  @Override
  public String toString() {
    return "%s:%s %s before=%s after=%s"
        .formatted(publisher(), name(), operation(), before(), after());
  }

  /**
   * Builds an {@link Event}. Each setter copies what it is given, and throws {@link
   * IllegalArgumentException} for what cannot be sent exactly.
   */
  public static final class Builder {
    private static final byte[] NO_FIELDS = {};

    private final changehub.v1.Event.Builder header;
    private byte[] before = NO_FIELDS;
    private byte[] after = NO_FIELDS;

    private Builder(changehub.v1.Event.Builder header) {
      this.header = header;
    }

    /** Sets {@link Event#publisher}. */
    public Builder publisher(String publisher) {
      header.setPublisher(Text.exact("the publisher", publisher));
      return this;
    }

    /** Sets {@link Event#name}. */
    public Builder name(String name) {
      header.setName(Text.exact("the name", name));
      return this;
    }

    /** Sets {@link Event#operation}. */
    public Builder operation(Operation operation) {
      header.setOperationValue(operation.number());
      return this;
    }

    /** Sets the record before the change, with values as for {@link #after}. */
    public Builder before(Map<String, ?> record) {
      before = RecordWriter.encode(BEFORE, record);
      return this;
    }

    /**
     * Sets the record after the change. A value is of a type that {@link Fields} lists, or an
     * Integer, Short, Byte, Float or BigInteger.
     */
    public Builder after(Map<String, ?> record) {
      after = RecordWriter.encode(AFTER, record);
      return this;
    }

    /** Sets {@link Event#keyFields}. */
    public Builder keyFields(String... names) {
      header.clearKeyFields();
      for (String name : names) {
        header.addKeyFields(Text.exact("a key field", name));
      }
      return this;
    }

    /** Sets {@link Event#id}. The hub does not deliver a recent repeat of publisher and id. */
    public Builder id(String id) {
      header.setId(Text.exact("the id", id));
      return this;
    }

    /** Sets {@link Event#time}. */
    public Builder time(Instant time) {
      header.setTime(Times.toProto(time));
      return this;
    }

    /** Sets {@link Event#origin}. */
    public Builder origin(Origin origin) {
      for (String part :
          List.of(
              origin.getProgram(),
              origin.getInitialProgram(),
              origin.getUser(),
              origin.getTransaction())) {
        Text.exact("the origin", part);
      }
      header.setOrigin(origin);
      return this;
    }

    /** Sets {@link Event#company}. */
    public Builder company(String company) {
      header.setCompany(Text.exact("the company", company));
      return this;
    }

    /** Sets {@link Event#division}. */
    public Builder division(String division) {
      header.setDivision(Text.exact("the division", division));
      return this;
    }

    /** Sets one of {@link Event#attributes}. */
    public Builder attribute(String name, String value) {
      header.putAttributes(
          Text.exact("an attribute's name", name), Text.exact("an attribute", value));
      return this;
    }

    /** Sets {@link Event#payload} and {@link Event#contentType}. */
    public Builder payload(byte[] payload, String contentType) {
      header.setContentType(Text.exact("the content type", contentType));
      header.setPayload(ByteString.copyFrom(payload));
      return this;
    }

    /** Sets {@link Event#orderingKey}. */
    public Builder orderingKey(String key) {
      header.setOrderingKey(Text.exact("the ordering key", key));
      return this;
    }

    /** Sets {@link Event#priority}. */
    public Builder priority(int priority) {
      if (priority < 0 || priority > 9) {
        throw new IllegalArgumentException("the priority is " + priority + "; give 1 to 9, or 0");
      }
      header.setPriority(priority);
      return this;
    }

    /** Sets {@link Event#ttl}. */
    public Builder ttl(Duration ttl) {
      header.setTtl(Times.toProto(ttl));
      return this;
    }

    /** Returns the event. The builder can be used again. */
    public Event build() {
      changehub.v1.Event built = header.build();
      byte[] start = built.toByteArray();
      byte[] encoded = Arrays.copyOf(start, start.length + before.length + after.length);
      System.arraycopy(before, 0, encoded, start.length, before.length);
      System.arraycopy(after, 0, encoded, start.length + before.length, after.length);
      Event event = new Event(encoded);
      event.header = built;
      return event;
    }
  }
}
