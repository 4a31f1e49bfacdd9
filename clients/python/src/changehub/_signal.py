"""Waiting for shared state, from a thread or from asyncio."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._core.errors import Error

T = TypeVar("T")

# A signal handler can notify between a waiter's look and its sleep, since both run in one thread.
_LONGEST_SLEEP = 0.5


class Signal:
    """`look` runs under the lock, and gives None until what is waited for has come."""

    def __init__(self, lock: "threading.RLock") -> None:
        self._condition = threading.Condition(lock)
        self._futures: set[asyncio.Future[None]] = set()
        self._process = os.getpid()

    def notify(self) -> None:
        """Needs the lock."""
        self._condition.notify_all()
        while self._futures:
            future = self._futures.pop()
            with suppress(RuntimeError):  # Its loop is closed.
                future.get_loop().call_soon_threadsafe(_wake, future)

    def wait(self, look: Callable[[], T | None], timeout: float | None = None) -> T | None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._condition:
            while (found := look()) is None and (sleep := self._next_sleep(deadline)) > 0:
                self._condition.wait(sleep)
            return found

    async def wait_async(self, look: Callable[[], T | None], timeout: float | None = None) -> T | None:
        """Nothing is awaited after `look` has found something, so cancelling loses nothing."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            with self._condition:
                if (found := look()) is not None or (sleep := self._next_sleep(deadline)) <= 0:
                    return found
                future = asyncio.get_running_loop().create_future()
                self._futures.add(future)
            try:
                await asyncio.wait([future], timeout=sleep)
            finally:
                with self._condition:
                    self._futures.discard(future)

    def _next_sleep(self, deadline: float) -> float:
        if os.getpid() != self._process:
            raise Error("a client does not survive a fork; make it in the process that uses it")
        return min(deadline - time.monotonic(), _LONGEST_SLEEP)


def _wake(future: "asyncio.Future[None]") -> None:
    future.set_result(None)
