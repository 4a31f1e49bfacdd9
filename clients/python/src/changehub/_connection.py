"""The part of a client that is the same with and without asyncio."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grpc

from . import v1
from ._channel import Endpoint
from ._core.errors import Invalid
from ._core.selector import subscription
from ._receiver import Receiver
from ._stream import Link

Request = TypeVar("Request")
Response = TypeVar("Response")


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.link = Link(endpoint)
        self.admin: v1.AdminServiceStub = v1.AdminServiceStub(self.link.channel)

    def receiver(
        self,
        subscriber: str,
        selectors: Sequence[str | v1.Subscription],
        name: str,
        max_in_flight: int,
        max_in_flight_bytes: int,
        give_up_after: float | None,
        max_handling_time: float,
    ) -> Receiver:
        subscriptions = [subscription(each) if isinstance(each, str) else each for each in selectors]
        try:
            attach = v1.Attach(
                subscriber=subscriber,
                subscriptions=subscriptions,
                max_in_flight=max_in_flight,
                max_in_flight_bytes=max_in_flight_bytes,
                consumer=name,
            )
        except (TypeError, ValueError) as error:
            raise Invalid(f"the consumer's selectors or settings are malformed: {error}") from None
        return Receiver(self.link, attach, give_up_after, max_handling_time)

    def subscribers(self) -> Iterator[Sequence[v1.Subscriber]]:
        request = v1.ListSubscribersRequest()
        while True:
            page = self._call(self.admin.ListSubscribers, request)
            yield page.subscribers
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def dead_letters(self, subscriber: str) -> Iterator[Sequence[v1.Entry]]:
        request = v1.SearchJournalRequest(subscriber=subscriber, filter=v1.EntryFilter(state=v1.ENTRY_STATE_DEAD))
        while True:
            page = self._call(self.admin.SearchJournal, request)
            yield page.entries
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def redrive(self, subscriber: str) -> int:
        return self._call(self.admin.Redrive, v1.RedriveRequest(subscriber=subscriber)).count

    def _call(self, method: Callable[[Request], Response], request: Request) -> Response:
        try:
            return method(request)
        except grpc.RpcError as error:
            raise self.link.explain(error) from None
