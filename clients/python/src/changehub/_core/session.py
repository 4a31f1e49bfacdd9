"""What a consumer has received, holds and has yet to send, on one stream."""

from collections import deque
from collections.abc import Mapping, Sequence
from operator import attrgetter

from .. import v1
from .delivery import Delivery, FailureKind, Settler
from .errors import Reject, Retry, Unavailable
from .partial import read_leases, read_response

# Keeps a settlement far below the hub's limit on a request.
_LEASES_IN_A_SETTLEMENT = 16_384
# With this many deliveries at hand, the caller will not run out while acknowledgements gather.
_BACKLOG = 1024
_LEASE = attrgetter("lease")


class Session:
    def __init__(self, settler: Settler, max_handling_time: float) -> None:
        self.is_attached = False
        self.ordered = True
        self.ack_deadline = 30.0
        self.has_settled = False
        self.ending = False
        self._settler = settler
        self._max_handling_time = max_handling_time
        # Bounded by the stream's window. Each is encoded, and has its lease beside it.
        self._inbox: deque[tuple[bytes, int]] = deque()
        # Handed out and unsettled, oldest first, each with the time of handing out.
        self._held: dict[Delivery, float] = {}
        self._put_back: deque[Delivery] = deque()
        self._awaits_rewind = False
        self._acks: list[int] = []
        # In the order made, so that no acknowledgement overtakes a failure.
        self._settlements: deque[v1.Settlement] = deque()
        self._last_extension = 0.0

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self.is_attached = True
        self.ordered = headers.get("changehub-ordering", "ordered") == "ordered"
        self.ack_deadline = int(headers.get("changehub-ack-deadline-ms", 30_000)) / 1000

    def receive(self, encoded_response: bytes) -> None:
        response = read_response(encoded_response)
        if response.rewound:
            self._drop_deliveries()
            self._awaits_rewind = False
        if not (self._awaits_rewind or self.ending):
            leases = map(_LEASE, read_leases(encoded_response).deliveries[:])
            self._inbox.extend(zip(response.deliveries[:], leases, strict=True))

    def take(self, most: int, now: float) -> list[Delivery]:
        while self._put_back:
            delivery = self._put_back.popleft()
            if delivery in self._held:
                self._held[delivery] = now
                return [delivery]
        inbox, held, settler = self._inbox, self._held, self._settler
        taken = []
        for _ in range(min(most, len(inbox))):
            encoded, lease = inbox.popleft()
            delivery = Delivery(encoded, lease, settler)
            held[delivery] = now
            taken.append(delivery)
        return taken

    def holds(self, delivery: Delivery) -> bool:
        return delivery in self._held

    def ack(self, delivery: Delivery) -> bool:
        """Says whether this gives the sender something new to do."""
        if self._held.pop(delivery, None) is None:
            return False
        self.has_settled = True
        if len(self._acks) == _LEASES_IN_A_SETTLEMENT:
            self._seal_acks()
        self._acks.append(delivery._lease)
        return len(self._acks) == 1

    def fail(self, delivery: Delivery, kind: FailureKind, failure: v1.Failure) -> None:
        if self._held.pop(delivery, None) is None:
            return
        self.has_settled = True
        self._seal_acks()
        settlement = v1.Settlement()
        getattr(settlement, kind).append(failure)
        self._settlements.append(settlement)
        if self.ordered:
            self._drop_deliveries()
            self._awaits_rewind = True

    def handler_raised(self, batch: Sequence[Delivery], error: BaseException) -> None:
        if isinstance(error, Unavailable):
            for delivery in batch:
                delivery.unavailable(error, error.delay)
        elif len(batch) > 1 or not isinstance(error, Exception):
            # Nobody knows which event is to blame, if any. They come again one at a time, so that no other pays.
            self.put_back(batch)
        elif isinstance(error, Reject):
            batch[0].reject(error)
        elif isinstance(error, Retry):
            batch[0].retry(error, error.delay)
        else:
            batch[0].retry(f"{type(error).__name__}: {error}")

    def put_back(self, batch: Sequence[Delivery]) -> None:
        self._put_back.extendleft(reversed(batch))

    @property
    def extension_interval(self) -> float:
        # At most a second, since the subscriber's deadline may be shortened while the stream lasts.
        return min(max(self.ack_deadline / 4, 0.005), 1.0)

    @property
    def can_gather_acks(self) -> bool:
        return len(self._inbox) >= _BACKLOG and not self._settlements

    def next_settlement(self, now: float) -> v1.Settlement | None:
        self._seal_acks()
        if self._settlements:
            return self._settlements.popleft()
        if self._held and now - self._last_extension >= self.extension_interval:
            # Only the oldest unsettled delivery of a stream has a deadline running.
            oldest, since = next(iter(self._held.items()))
            if now - since < self._max_handling_time:
                self._last_extension = now
                return v1.Settlement(extend=[oldest._lease])
        return None

    def end(self) -> None:
        """The stream is half-closed once the waiting settlements are sent."""
        self.ending = True
        self._drop_deliveries()

    def _seal_acks(self) -> None:
        if self._acks:
            self._settlements.append(v1.Settlement(ack=self._acks))
            self._acks = []

    def _drop_deliveries(self) -> None:
        self._inbox.clear()
        self._held.clear()
        self._put_back.clear()
