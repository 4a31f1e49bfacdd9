"""An event, in Python's own types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields
from datetime import datetime, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any

from .. import v1
from . import wire
from .errors import Invalid
from .timestamp import read_time, write_time
from .values import Record, same_value

_LONGEST_TTL_SECONDS = timedelta.max.days * 86_400


class Operation(str, Enum):
    """What happened. Each equals its lower-case word."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    START = "start"
    EXIT = "exit"
    FAIL = "fail"
    REQUEST = "request"
    RESPONSE = "response"
    LOAD = "load"
    TRUNCATE = "truncate"

    def __str__(self) -> str:
        return self.value


NUMBERS = {operation: v1.Operation.Value(f"OPERATION_{operation.name}") for operation in Operation}
_OPERATIONS = {number: operation for operation, number in NUMBERS.items()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """What caused an event."""

    program: str = ""
    initial_program: str = ""
    user: str = ""
    transaction: str = ""


@dataclass(slots=True)
class Event:
    """Something that happened. In `before` and `after`, None is null, and a field that is left out is unknown."""

    publisher: str
    name: str
    operation: Operation
    _: KW_ONLY
    before: Mapping[str, Any] = field(default_factory=dict)
    after: Mapping[str, Any] = field(default_factory=dict)
    key_fields: Sequence[str] = field(default_factory=list)
    id: str = ""
    time: datetime | None = None
    origin: Origin | None = None
    company: str = ""
    division: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    payload: bytes = b""
    content_type: str = ""
    ordering_key: str = ""
    priority: int = 0
    ttl: timedelta | None = None

    @property
    def record(self) -> Mapping[str, Any]:
        """`after`, or `before` for a delete."""
        return self.before if self.operation == Operation.DELETE else self.after

    @property
    def changed(self) -> list[str]:
        """The fields that `after` has and `before` lacks or differs in, sorted, as a condition's `changed()`."""
        before, after = _messages(wire.BEFORE, self.before), _messages(wire.AFTER, self.after)
        return sorted(name for name in after if name not in before or not same_value(before[name], after[name]))

    def to_proto(self) -> v1.Event:
        """The event for the generated stubs."""
        return v1.Event.FromString(encode(self))

    @classmethod
    def from_proto(cls, message: v1.Event) -> Event:
        """An event from the generated stubs. Its records are views of the message."""
        event = read_event(message, Record(message.before))
        return event if cls is Event else cls(**{each.name: getattr(event, each.name) for each in fields(Event)})


def read_event(message: v1.Event, before: Record) -> Event:
    operation = _OPERATIONS.get(message.operation)
    if operation is None:
        raise Invalid(f"operation {message.operation} is unknown to this client; upgrade the changehub package")
    has = message.HasField
    # Faster than passing every member to the constructor by keyword.
    event = object.__new__(Event)
    event.publisher = message.publisher
    event.name = message.name
    event.operation = operation
    event.before = before
    event.after = Record(message.after)
    event.key_fields = message.key_fields[:]
    event.id = message.id
    event.time = read_time(message.time) if has("time") else None
    event.origin = _read_origin(message.origin) if has("origin") else None
    event.company = message.company
    event.division = message.division
    event.attributes = dict(attributes) if (attributes := message.attributes) else {}
    event.payload = message.payload
    event.content_type = message.content_type
    event.ordering_key = message.ordering_key
    event.priority = message.priority
    event.ttl = _read_ttl(message) if has("ttl") else None
    return event


def _read_origin(origin: v1.Origin) -> Origin:
    return Origin(
        program=origin.program, initial_program=origin.initial_program, user=origin.user, transaction=origin.transaction
    )


def _read_ttl(message: v1.Event) -> timedelta:
    return timedelta(0, min(message.ttl.seconds, _LONGEST_TTL_SECONDS), message.ttl.nanos // 1000)


def _messages(side: int, record: Mapping[str, Any]) -> Mapping[str, v1.Value]:
    if isinstance(record, Record):
        return record.fields
    parts: list[bytes] = []
    wire.write_record(side, record, parts)
    event = v1.Event.FromString(b"".join(parts))
    return event.before if side == wire.BEFORE else event.after


def encode(event: Event | v1.Event) -> bytes:
    if isinstance(event, v1.Event):
        return event.SerializeToString()
    try:
        if isinstance(event.key_fields, str):
            raise TypeError(f"key_fields is a list of names; write [{event.key_fields!r}]")
        parts = [_encode_kind(event.publisher, event.name, event.operation, *event.key_fields)]
        wire.write_record(wire.BEFORE, event.before, parts)
        wire.write_record(wire.AFTER, event.after, parts)
        parts.append(_encode_details(event))
    except Invalid:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise Invalid(f"the event cannot be sent: {error}") from None
    return b"".join(parts)


@lru_cache(maxsize=4096)
def _encode_kind(publisher: str, name: str, operation: Operation, *key_fields: str) -> bytes:
    if operation not in NUMBERS:
        raise ValueError(f"its operation {operation!r} is not one of {', '.join(Operation)}")
    kind = v1.Event(publisher=publisher, name=name, operation=NUMBERS[operation], key_fields=key_fields)
    return kind.SerializeToString()


def _encode_details(event: Event) -> bytes:
    labels = (event.id, event.company, event.division, event.content_type, event.ordering_key)
    is_plain = labels == ("", "", "", "", "") and event.ttl is None
    if is_plain and not (event.time or event.origin or event.attributes or event.payload or event.priority):
        return b""
    details = v1.Event(
        id=event.id,
        time=None if event.time is None else write_time(event.time),
        origin=None if event.origin is None else v1.Origin(**asdict(event.origin)),
        company=event.company,
        division=event.division,
        attributes=event.attributes,
        payload=event.payload,
        content_type=event.content_type,
        ordering_key=event.ordering_key,
        priority=event.priority,
    )
    if event.ttl is not None:
        details.ttl.FromTimedelta(event.ttl)
    return details.SerializeToString()
