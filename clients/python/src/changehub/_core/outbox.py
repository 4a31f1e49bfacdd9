"""A publisher's unanswered events, as numbered requests, and what each of the hub's answers means for them."""

import uuid
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from grpc import StatusCode

from .. import v1
from . import wire
from .errors import Error, HubError, PublishStopped, Refused, is_transient

# A request is full at either of these. A larger event travels alone.
_REQUEST_BYTES = 512 << 10
_REQUEST_EVENTS = 8192
# A request that is not full goes out only while fewer than this are unanswered, so requests grow under load.
_EAGER_REQUESTS = 4
_NO_WINDOW = 1 << 30
# What Python spends on holding an event, beyond its bytes.
_OVERHEAD = 128

# Events with their indexes. Unless the hub refuses it, a batch that was sent keeps its events and its number,
# which is what makes sending it again safe.
_Batch = list[tuple[int, bytes]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """What has become of a publisher's events so far."""

    published: int
    """Events handed to the publisher."""
    accepted: int
    """Those that the hub has answered for: `routed + unwanted + duplicates`."""
    routed: int
    """Events that at least one subscriber wanted."""
    unwanted: int
    """Events that were sent, and that nobody wanted."""
    duplicates: int
    """Events that the hub already had: by their `id`, or because they were sent again after a lost answer."""
    skipped: int
    """Events that `skip_unwanted` kept from being sent."""
    last_sequence: int
    """The tenant's highest sequence at the latest answer."""


class Next(Enum):
    """What follows a failed stream."""

    SEND = auto()
    BACK_OFF = auto()


class Outbox:
    def __init__(self, max_bytes: int) -> None:
        self.published = 0
        self.closed = False
        """Takes no more events, though some may still be on their way."""
        self._max_bytes = max_bytes
        self._held_bytes = 0
        self._producer = uuid.uuid4().hex
        self._first_number = 1
        self._sealed: deque[_Batch] = deque()
        self._open: _Batch = []
        self._open_bytes = 0
        # How many sealed batches have gone out on the current stream, and how many may have.
        self._sent = 0
        self._window = _NO_WINDOW
        self._request_events = _REQUEST_EVENTS
        self._routed = self._unwanted = self._duplicates = self._skipped = self._last_sequence = 0
        self._refusal: Refused | None = None
        self._failure: PublishStopped | None = None

    @property
    def is_empty(self) -> bool:
        return self._held_bytes == 0

    @property
    def done(self) -> int:
        """The index before which every event is durable or skipped."""
        oldest = self._sealed[0] if self._sealed else self._open
        if oldest:
            return oldest[0][0]
        return self._refusal.index if self._refusal else self.published

    @property
    def error(self) -> Error | None:
        """Why the publisher has stopped. A refusal counts once the events before it are durable."""
        return self._failure or (self._refusal if self.is_empty else None)

    def totals(self) -> Totals:
        return Totals(
            published=self.published,
            accepted=self._routed + self._unwanted + self._duplicates,
            routed=self._routed,
            unwanted=self._unwanted,
            duplicates=self._duplicates,
            skipped=self._skipped,
            last_sequence=self._last_sequence,
        )

    def has_room(self, event: bytes) -> bool:
        """An event larger than the whole limit fits an empty outbox."""
        return not self.closed and (self._held_bytes + len(event) <= self._max_bytes or self.is_empty)

    def push(self, event: bytes) -> bool:
        """Adds an event, and says whether that gives the sender something new to do."""
        if self._open_bytes + len(event) > _REQUEST_BYTES or len(self._open) >= _REQUEST_EVENTS:
            self._seal()
        self._open.append((self.published, event))
        self._open_bytes += len(event)
        self._held_bytes += len(event) + _OVERHEAD
        self.published += 1
        return len(self._open) == 1

    def skip(self) -> None:
        self.published += 1
        self._skipped += 1

    def next_request(self) -> bytes | None:
        if self._sent >= self._window:
            return None
        if self._sent == len(self._sealed) and not (self._sent < _EAGER_REQUESTS and self._seal()):
            return None
        batch = self._sealed[self._sent]
        if len(batch) > self._request_events:
            self._sealed.insert(self._sent + 1, batch[self._request_events :])
            del batch[self._request_events :]
        numbering = v1.PublishRequest(producer_id=self._producer, producer_sequence=self._first_number + self._sent)
        self._sent += 1
        parts = [part for _, event in batch for part in (wire.sized(wire.EVENTS, len(event)), event)]
        parts.append(numbering.SerializeToString())
        return b"".join(parts)

    def answered(self, response: v1.PublishResponse) -> None:
        """The hub answers in the order sent, so this is for the oldest request."""
        self._held_bytes -= _cost(self._sealed.popleft())
        self._sent -= 1
        self._window += 1
        self._first_number += 1
        self._routed += response.routed
        self._unwanted += response.unwanted
        self._duplicates += response.duplicates
        self._last_sequence = max(self._last_sequence, response.last_sequence)

    def stream_failed(self, error: HubError) -> Next:
        """All that is unanswered goes out again, the oldest request alone at first."""
        unanswered, self._sent, self._window = self._sent, 0, 1
        if is_transient(error):
            return Next.BACK_OFF
        if unanswered > 1 or self.is_empty:
            # gRPC may drop answers that it has not yet handed over when an error comes. So the error can be
            # pinned on a request only if no other was out.
            return Next.SEND
        events = len(self._sealed[0]) if unanswered else 0
        is_about_size = error.code in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.OUT_OF_RANGE)
        position = str(error.metadata.get("changehub-event-index", ""))
        if "changehub-expected-sequence" in error.metadata and self._first_number > 1:
            # Every earlier request was answered, so the hub has forgotten this producer.
            self._renumber()
        elif position.isdecimal() and int(position) < events:
            self._cut(int(position), str(error))
        elif is_about_size and events > 1:
            self._request_events = (events + 1) // 2
            self._renumber()
        elif is_about_size and events == 1:
            self._cut(0, str(error))
        else:
            self.stop(error)
        return Next.SEND

    def stop(self, cause: Exception) -> None:
        self.closed = True
        if self.error is None:
            self._failure = PublishStopped(self.done, self.published - self.done, cause)

    def _seal(self) -> bool:
        if not self._open:
            return False
        self._sealed.append(self._open)
        self._open, self._open_bytes = [], 0
        return True

    def _renumber(self) -> None:
        # Under the old numbers, other contents may still be on their way over a lost stream.
        self._producer = uuid.uuid4().hex
        self._first_number = 1

    def _cut(self, position: int, message: str) -> None:
        """Keeps the events before the refused one, so that what is accepted does not depend on the batching."""
        self._seal()
        events = [event for batch in self._sealed for event in batch]
        kept = events[:position]
        refused, *unsent = (v1.Event.FromString(event) for _, event in events[position:])
        if self._refusal:
            unsent += [self._refusal.event, *self._refusal.unsent]
        self._refusal = Refused(events[position][0], message.removeprefix(f"event {position}: "), refused, unsent)
        self._sealed = deque([kept] if kept else [])
        self._held_bytes = _cost(kept)
        self.closed = True
        self._renumber()


def _cost(batch: _Batch) -> int:
    return sum(len(event) for _, event in batch) + len(batch) * _OVERHEAD
