"""What the client raises, and what a handler may."""

from collections.abc import Mapping
from typing import Any

from grpc import StatusCode

from .. import v1


class Error(Exception):
    """The base of the client's errors. Its text is complete, and fit to show to a person."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with the message alone, which breaks a process pool that passes the error on.
        return Exception.__new__, (type(self), *self.args), {**vars(self), "args": self.args}


class Invalid(Error, ValueError):
    """An address, token, selector, setting or value is malformed. Nothing was sent."""


class HubError(Error):
    """A call failed with this gRPC status."""

    def __init__(self, code: StatusCode, message: str, metadata: Mapping[str, str | bytes] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.metadata = metadata or {}


class PublishStopped(Error):
    """The first `accepted` events are done with. Of the `unconfirmed` ones after them, the hub may have the start."""

    def __init__(self, accepted: int, unconfirmed: int, cause: Exception) -> None:
        super().__init__(f"publishing stopped with {accepted} events accepted and {unconfirmed} unconfirmed: {cause}")
        self.accepted = accepted
        self.unconfirmed = unconfirmed
        self.__cause__ = cause


class Refused(Error):
    """The hub refused `event`. All before its `index` are durable; the `unsent` ones that followed were dropped."""

    def __init__(self, index: int, reason: str, event: v1.Event, unsent: list[v1.Event]) -> None:
        super().__init__(
            f"event {index} was refused: {reason} (the {index} before it were accepted, "
            f"the {len(unsent)} after it were not)"
        )
        self.index = index
        self.reason = reason
        self.event = event
        self.unsent = unsent


class _Delayed(Exception):
    def __init__(self, reason: object = "", delay: float | None = None) -> None:
        super().__init__(reason)
        self.delay = delay


class Retry(_Delayed):
    """Raised by a handler: failed, but worth another attempt, after `delay` seconds or the subscriber's wait."""


class Unavailable(_Delayed):
    """Raised by a handler: something that it needs is down, so no attempt is counted."""


class Reject(Exception):
    """Raised by a handler: failed for good. By default the event becomes a dead letter."""


def is_transient(error: HubError) -> bool:
    """Whether the same call may work on a new stream."""
    return "changehub-retry" in error.metadata or error.code in (
        StatusCode.UNAVAILABLE,
        StatusCode.ABORTED,
        StatusCode.CANCELLED,
        StatusCode.DEADLINE_EXCEEDED,
        # What gRPC makes of a stream that is cut off.
        StatusCode.INTERNAL,
        StatusCode.UNKNOWN,
    )


def gave_up(seconds: float, cause: object) -> HubError:
    return HubError(StatusCode.DEADLINE_EXCEEDED, f"gave up after {seconds:g} s without progress: {cause}")
