package changehub;

import changehub.v1.PublishRequest;
import changehub.v1.PublishResponse;
import com.google.protobuf.CodedOutputStream;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.UUID;

/** The events that are published and not yet answered, as numbered requests. It does no I/O. */
final class Outbox {
  /** A request is full at either of these. A larger group travels alone. */
  private static final int REQUEST_BYTES = 512 << 10;

  private static final int REQUEST_EVENTS = 8192;

  /** With this many unanswered, only a full request goes out. So requests grow under load. */
  private static final int EAGER_REQUESTS = 8;

  /** What holding an event costs beside its bytes. */
  private static final int EVENT_OVERHEAD = 80;

  /** Events that must travel in one request: one, or an atomic group. */
  record Group(long index, List<byte[]> events, long bytes) {}

  /** Unless the hub refuses it, it keeps its events and number. That makes resending it safe. */
  record Request(String producer, long number, List<Group> groups) {
    byte[] encode() throws IOException {
      PublishRequest numbering =
          PublishRequest.newBuilder().setProducerId(producer).setProducerSequence(number).build();
      int size = numbering.getSerializedSize();
      for (Group group : groups) {
        for (byte[] event : group.events) {
          size += CodedOutputStream.computeByteArraySize(PublishRequest.EVENTS_FIELD_NUMBER, event);
        }
      }
      byte[] encoded = new byte[size];
      CodedOutputStream out = CodedOutputStream.newInstance(encoded);
      for (Group group : groups) {
        for (byte[] event : group.events) {
          out.writeByteArray(PublishRequest.EVENTS_FIELD_NUMBER, event);
        }
      }
      numbering.writeTo(out);
      return encoded;
    }
  }

  /** An event that the hub refused. The publisher's first {@code accepted} events are kept. */
  record Refusal(long index, long accepted, byte[] event) {}

  private final Deque<Group> waiting = new ArrayDeque<>();
  private final List<Request> unanswered = new ArrayList<>();
  private String producer = UUID.randomUUID().toString();
  private long nextNumber = 1;
  private long waitingBytes;
  private long heldBytes;
  private int mostEvents = REQUEST_EVENTS;

  /** Counts the unanswered requests that have gone out on the current stream. */
  private int sent;

  /** The most that may have. It starts small after a failure, to spare a hub that is full. */
  private long window = Integer.MAX_VALUE;

  /** Where acceptance ends, once an event is refused. */
  private long end = Long.MAX_VALUE;

  private long published;
  private long skipped;
  private long routed;
  private long unwanted;
  private long duplicates;

  static long cost(List<byte[]> events) {
    long bytes = 0;
    for (byte[] event : events) {
      bytes += event.length + EVENT_OVERHEAD;
    }
    return bytes;
  }

  boolean isEmpty() {
    return heldBytes == 0;
  }

  /** An empty outbox takes more than the whole limit. */
  boolean hasRoom(long bytes, long limit) {
    return isEmpty() || heldBytes + bytes <= limit;
  }

  long published() {
    return published;
  }

  /** A skipped event counts once all before it do. */
  long accepted() {
    if (!unanswered.isEmpty()) {
      return unanswered.get(0).groups.get(0).index;
    }
    return waiting.isEmpty() ? Math.min(published, end) : waiting.getFirst().index;
  }

  Publisher.Totals totals() {
    return new Publisher.Totals(published, accepted(), skipped, routed, unwanted, duplicates);
  }

  void add(List<byte[]> events, long bytes) {
    waiting.add(new Group(published, events, bytes));
    published += events.size();
    waitingBytes += bytes;
    heldBytes += bytes;
  }

  void skip() {
    published++;
    skipped++;
  }

  boolean canSend() {
    boolean full = waitingBytes >= REQUEST_BYTES || waiting.size() >= mostEvents;
    return sent < window
        && (sent < unanswered.size() || full || !waiting.isEmpty() && sent < EAGER_REQUESTS);
  }

  /** Needs {@link #canSend}. */
  Request next() {
    if (sent == unanswered.size()) {
      List<Group> groups = new ArrayList<>();
      long bytes = 0;
      int events = 0;
      do {
        Group group = waiting.removeFirst();
        groups.add(group);
        bytes += group.bytes;
        events += group.events.size();
      } while (!waiting.isEmpty()
          && bytes + waiting.getFirst().bytes <= REQUEST_BYTES
          && events + waiting.getFirst().events.size() <= mostEvents);
      waitingBytes -= bytes;
      unanswered.add(new Request(producer, nextNumber++, groups));
    }
    return unanswered.get(sent++);
  }

  /** Is for the oldest request, since the hub answers in the order sent. */
  void answered(PublishResponse response) throws IOException {
    if (sent == 0) {
      throw new IOException("the hub answered a request that was not sent");
    }
    for (Group group : unanswered.remove(0).groups) {
      heldBytes -= group.bytes;
    }
    sent--;
    window++;
    routed += response.getRouted();
    unwanted += response.getUnwanted();
    duplicates += response.getDuplicates();
  }

  /** Makes all that is unanswered go out again. */
  void rewind() {
    sent = 0;
    window = 1;
  }

  /** Goes on as a new producer, unless this one has had no answer for the hub to forget. */
  boolean renumber() {
    if (unanswered.isEmpty() || unanswered.get(0).number == 1) {
      return false;
    }
    startOver();
    return true;
  }

  /** Makes the oldest request, refused for its size, and all later ones smaller, if it can. */
  boolean halve() {
    if (unanswered.isEmpty() || unanswered.get(0).groups.size() == 1) {
      return false;
    }
    mostEvents = unanswered.get(0).groups.stream().mapToInt(group -> group.events.size()).sum() / 2;
    startOver();
    return true;
  }

  /**
   * Drops the event at this position of the oldest request, with its group and all after it. Those
   * before are sent again, so that what is accepted does not depend on how they were batched.
   *
   * @return null if there is no such position
   */
  Refusal refuse(int position) {
    for (Group group : unanswered.isEmpty() ? List.<Group>of() : unanswered.get(0).groups) {
      if (position < group.events.size()) {
        startOver();
        waiting.removeIf(other -> other.index >= group.index);
        heldBytes = waiting.stream().mapToLong(Group::bytes).sum();
        waitingBytes = heldBytes;
        end = group.index;
        return new Refusal(group.index + position, group.index, group.events.get(position));
      }
      position -= group.events.size();
    }
    return null;
  }

  /** Takes a new id, since the old numbers may still be on their way over a lost stream. */
  private void startOver() {
    while (!unanswered.isEmpty()) {
      List<Group> groups = unanswered.remove(unanswered.size() - 1).groups;
      for (int i = groups.size() - 1; i >= 0; i--) {
        waiting.addFirst(groups.get(i));
      }
    }
    waitingBytes = heldBytes;
    producer = UUID.randomUUID().toString();
    nextNumber = 1;
  }
}
