"""An event as a consumer gets it."""

from __future__ import annotations

from datetime import datetime
from typing import Literal, Protocol

from .. import v1
from .errors import Invalid
from .event import Event
from .timestamp import read_time

FailureKind = Literal["retry", "reject", "unavailable"]

_REASON_BYTES = 4096
_LONGEST_DELAY = 2**32 - 1


class Settler(Protocol):
    def holds(self, delivery: Delivery) -> bool: ...
    def ack(self, delivery: Delivery) -> None: ...
    def fail(self, delivery: Delivery, kind: FailureKind, failure: v1.Failure) -> None: ...


class Delivery:
    """An event in a subscriber's journal. Settling it never waits, works from any thread, and counts only once."""

    __slots__ = ("_event", "_settler", "proto")

    def __init__(self, proto: v1.Delivery, settler: Settler) -> None:
        self.proto = proto
        """The message as it arrived. Publish `proto.event` to pass on even fields that this version does not know."""
        self._settler = settler
        self._event: Event | None = None

    @property
    def event(self) -> Event:
        if self._event is None:
            self._event = Event.from_proto(self.proto.event)
        return self._event

    @property
    def offset(self) -> int:
        """Its place in this journal, from 1."""
        return self.proto.offset

    @property
    def sequence(self) -> int:
        """Its place among all of the tenant's events, which is the same for every subscriber and every repeat."""
        return self.proto.sequence

    @property
    def attempt(self) -> int:
        """1, plus its failures so far."""
        return self.proto.attempt

    @property
    def accept_time(self) -> datetime:
        return read_time(self.proto.accept_time)

    @property
    def journal(self) -> int:
        """Changes when the subscriber is made anew or the hub is restored, since offsets may then start again."""
        return self.proto.journal

    @property
    def requeues(self) -> int:
        """How often an operator has put it back, by a redrive or a replay."""
        return self.proto.requeues

    @property
    def is_leased(self) -> bool:
        """False once it is settled, or is known to come again because of a rewind or a lost stream."""
        return self._settler.holds(self)

    def ack(self) -> None:
        """Done: removes the event from the journal."""
        self._settler.ack(self)

    def retry(self, reason: object, delay: float | None = None) -> None:
        """Failed, but worth another attempt, after `delay` seconds or the subscriber's wait."""
        self._fail("retry", reason, delay)

    def reject(self, reason: object) -> None:
        """Failed for good. By default the event becomes a dead letter."""
        self._fail("reject", reason, None)

    def unavailable(self, reason: object, delay: float | None = None) -> None:
        """Something that the consumer needs is down: the hub backs off, and counts no attempt."""
        self._fail("unavailable", reason, delay)

    def _fail(self, kind: FailureKind, reason: object, delay: float | None) -> None:
        text = str(reason).encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
        failure = v1.Failure(lease=self.proto.lease, reason=text)
        if delay is not None:
            if not isinstance(delay, int | float):
                raise Invalid(f"a delay is a number of seconds, not a {type(delay).__name__}")
            failure.delay.FromNanoseconds(round(min(max(0, delay), _LONGEST_DELAY) * 1e9))
        self._settler.fail(self, kind, failure)

    def __repr__(self) -> str:
        event = self.proto.event
        return f"<Delivery of {event.publisher}:{event.name} at offset {self.offset}, attempt {self.attempt}>"
