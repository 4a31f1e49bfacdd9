"""Times to the nanosecond."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import Any, SupportsIndex

from google.protobuf import timestamp_pb2

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_BILLION = 10**9
_SECONDS_OF_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)


class Timestamp(datetime):
    """A `datetime` that also has `nanosecond`, from 0 to 999 past its microsecond.

    Comparing, copying and publishing keep the nanoseconds. Arithmetic and formatting are `datetime`'s, and drop them.
    """

    _nanosecond = 0

    @classmethod
    def from_nanoseconds(cls, since_1970: int) -> Timestamp:
        """The time in UTC, from a count such as `time.time_ns()`."""
        microseconds, nanosecond = divmod(since_1970, 1000)
        moment = _EPOCH + timedelta(microseconds=microseconds)
        timestamp = cls.combine(moment.date(), moment.timetz())
        timestamp._nanosecond = nanosecond
        return timestamp

    @property
    def nanosecond(self) -> int:
        return self._nanosecond

    def to_nanoseconds(self) -> int:
        """Nanoseconds since 1970."""
        return nanoseconds(self)

    def _is_same_microsecond(self, other: object) -> bool:
        return super().__eq__(other) is True

    def __eq__(self, other: object) -> bool:
        return self._is_same_microsecond(other) and self._nanosecond == _nanosecond(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: datetime) -> bool:  # type: ignore[override]
        return self._nanosecond < _nanosecond(other) if self._is_same_microsecond(other) else super().__lt__(other)

    def __gt__(self, other: datetime) -> bool:  # type: ignore[override]
        return self._nanosecond > _nanosecond(other) if self._is_same_microsecond(other) else super().__gt__(other)

    def __le__(self, other: datetime) -> bool:  # type: ignore[override]
        return self == other or self < other

    def __ge__(self, other: datetime) -> bool:  # type: ignore[override]
        return self == other or self > other

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return f"<Timestamp {self.isoformat()} and {self._nanosecond} ns>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__reduce_ex__(protocol), vars(self))


def _nanosecond(moment: object) -> int:
    # pandas spells it the same way.
    return getattr(moment, "nanosecond", 0)


def nanoseconds(moment: datetime) -> int:
    return datetime.__sub__(moment, _EPOCH) // _MICROSECOND * 1000 + _nanosecond(moment)


def read_time(message: timestamp_pb2.Timestamp) -> datetime:
    """A plain `datetime` where one is enough, since some database drivers take no subclass."""
    if message.nanos % 1000:
        return Timestamp.from_nanoseconds(message.seconds * _BILLION + message.nanos)
    return _EPOCH + timedelta(0, message.seconds, message.nanos // 1000)


def write_time(moment: datetime) -> timestamp_pb2.Timestamp:
    if moment.utcoffset() is None:
        raise ValueError("a datetime without a time zone names no instant; give it a tzinfo, or send its isoformat()")
    seconds, nanos = divmod(nanoseconds(moment), _BILLION)
    if seconds not in _SECONDS_OF_YEARS_1_TO_9999:
        raise ValueError("a time must be within the years 1 to 9999 in UTC")
    return timestamp_pb2.Timestamp(seconds=seconds, nanos=nanos)
