"""The threads that send a publisher's outbox, on one stream after another."""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import v1
from ._core.errors import Error, HubError, gave_up
from ._core.event import NUMBERS, Event
from ._core.outbox import Next, Outbox, Totals
from ._core.selector import Interest, fold_case
from ._signal import Signal
from ._stream import Link, backoff, check_positive, ended_early, log, spawn

_MOST_WATCHED_PUBLISHERS = 32
_NOTICE_PUBLISHER = "changehub"


class Sender:
    """Callers add to the outbox, and wait on `progress` with the `look_` methods."""

    def __init__(self, link: Link, max_buffered_bytes: int, give_up_after: float | None, skip_unwanted: bool) -> None:
        check_positive(max_buffered_bytes=max_buffered_bytes, give_up_after=give_up_after)
        self._link = link
        self._give_up_after = give_up_after
        self._skip_unwanted = skip_unwanted
        self._lock = threading.RLock()
        self._work = Signal(self._lock)
        self.progress = Signal(self._lock)
        self._outbox = Outbox(max_buffered_bytes)
        self._halted = threading.Event()
        self._calls: set[Any] = set()
        # Names the current stream, so that one that is lost cannot take its successor's requests.
        self._stream: object = None
        self._waiting_since = 0.0
        self._interruption: HubError | None = None
        self._error_was_raised = False
        # None while it is not known, which is when all events are sent.
        self._interests: dict[str, Interest | None] = {}
        self._process = os.getpid()
        atexit.register(self._warn_of_loss)
        spawn("publisher", self._send, self._halt)
        if give_up_after is not None:
            spawn("publisher-clock", lambda: self._watch_clock(give_up_after), self._halt)

    @property
    def _is_halted(self) -> bool:
        return self._halted.is_set()

    def totals(self) -> Totals:
        with self._lock:
            return self._outbox.totals()

    def skip(self, event: Event | v1.Event) -> int | None:
        """Gives the event's index if nobody wants it."""
        if not self._skip_unwanted:
            return None
        operation = event.operation if isinstance(event, v1.Event) else NUMBERS.get(event.operation)
        with self._lock:
            # An event without these goes on to be refused.
            if self._outbox.closed or not (event.publisher and event.name and operation):
                return None
            interest = self._interest(fold_case(event.publisher))
            if interest is None or interest.wants(event.name, operation):
                return None
            self._outbox.skip()
            return self._outbox.published - 1

    def look_to_push(self, event: bytes) -> int | None:
        """Queues the event if there is room, and gives its index."""
        outbox = self._outbox
        with self._lock:
            if not outbox.has_room(event):
                self._raise_error()
                return None
            if outbox.is_empty:
                self._waiting_since = time.monotonic()
            if outbox.push(event):
                self._work.notify()
            return outbox.published - 1

    def look_for_done(self, count: int) -> Totals | None:
        if self._outbox.done >= count:
            return self._outbox.totals()
        self._raise_error()
        return None

    def flushes_after(self, error: BaseException | None) -> bool:
        """Whether closing waits for the events. An interrupt or a cancellation must not wait for a hub that is down."""
        is_interrupt = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        return not (is_interrupt or self._error_was_raised)

    def close(self) -> None:
        self._halt(Error("the publisher is closed"))
        self._warn_of_loss()
        self._error_was_raised = True
        atexit.unregister(self._warn_of_loss)

    def _halt(self, cause: Exception) -> None:
        with self._lock:
            self._outbox.stop(cause)
            self._stream = None
            self._halted.set()
            self._work.notify()
            self.progress.notify()
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def _raise_error(self) -> None:
        if error := self._outbox.error:
            self._error_was_raised = True
            raise error.with_traceback(None)

    def _warn_of_loss(self) -> None:
        lost = self._outbox.published - self._outbox.done
        if lost and not self._error_was_raised and os.getpid() == self._process:
            log.error("the hub has not confirmed the last %d events of a publisher that ended without a flush", lost)

    def _send(self) -> None:
        waits = backoff()
        while self._work.wait(lambda: self._is_halted or not self._outbox.is_empty or None) and not self._is_halted:
            stream = self._stream = object()
            error = self._read(self._link.publish(self._requests(stream)), self._answered) or ended_early()
            with self._lock:
                if self._is_halted:
                    return
                self._stream = None
                self._work.notify()
                step = self._outbox.stream_failed(error)
                if self._outbox.error:
                    break
                if step is Next.SEND or self._outbox.is_empty:
                    continue
                is_new, self._interruption = self._interruption is None, error
            if is_new:
                log.warning("publishing is interrupted, and will be retried: %s", error)
                waits = backoff()
            self._halted.wait(next(waits))
        self._halt(Error("the publisher has stopped"))

    def _read(self, call: Any, on_response: Callable[[bytes], None]) -> HubError | None:
        with self._lock:
            self._calls.add(call)
        try:
            if self._is_halted:
                call.cancel()
            return self._link.read(call, on_response)
        finally:
            with self._lock:
                self._calls.remove(call)

    def _requests(self, stream: object) -> Iterator[bytes]:
        """gRPC asks for a request when it can write one, so all that has gathered goes as one."""
        while request := self._work.wait(lambda: self._outbox.next_request() if self._stream is stream else b""):
            yield request

    def _answered(self, response: bytes) -> None:
        with self._lock:
            self._outbox.answered(v1.PublishResponse.FromString(response))
            self._interruption = None
            self._waiting_since = time.monotonic()
            self._work.notify()
            self.progress.notify()
            if self._outbox.error:
                self._halt(self._outbox.error)

    def _watch_clock(self, limit: float) -> None:
        waited = 0.0
        while not self._halted.wait(min(limit - waited, threading.TIMEOUT_MAX)):
            with self._lock:
                waited = 0.0 if self._outbox.is_empty else time.monotonic() - self._waiting_since
                if waited >= limit:
                    self._halt(gave_up(limit, self._interruption or "the hub does not answer"))
                    return

    def _interest(self, publisher: str) -> Interest | None:
        if publisher == _NOTICE_PUBLISHER:
            # The hub refuses these, which skipping would hide.
            return None
        if publisher not in self._interests and len(self._interests) < _MOST_WATCHED_PUBLISHERS:
            self._interests[publisher] = None
            spawn("interest", lambda: self._watch_interest(publisher), self._halt)
        return self._interests.get(publisher)

    def _watch_interest(self, publisher: str) -> None:
        def changed(response: bytes) -> None:
            self._interests[publisher] = Interest(v1.WatchInterestResponse.FromString(response).interests)

        request = v1.WatchInterestRequest(publisher=publisher).SerializeToString()
        for wait in backoff():
            self._read(self._link.watch_interest(request), changed)
            self._interests[publisher] = None
            if self._halted.wait(wait):
                return
