"""A client for changehub. `Client` blocks, `AsyncClient` is for asyncio, and `changehub.v1` is the gRPC API."""

from ._async import AsyncClient, AsyncConsumer, AsyncPublisher
from ._channel import Tls
from ._core.delivery import Delivery
from ._core.errors import Error, HubError, Invalid, PublishStopped, Refused, Reject, Retry, Unavailable
from ._core.event import Event, Operation, Origin
from ._core.outbox import Totals
from ._core.selector import subscription
from ._core.timestamp import Timestamp
from ._sync import Client, Consumer, Publisher

__all__ = [
    "AsyncClient",
    "AsyncConsumer",
    "AsyncPublisher",
    "Client",
    "Consumer",
    "Delivery",
    "Error",
    "Event",
    "HubError",
    "Invalid",
    "Operation",
    "Origin",
    "PublishStopped",
    "Publisher",
    "Refused",
    "Reject",
    "Retry",
    "Timestamp",
    "Tls",
    "Totals",
    "Unavailable",
    "subscription",
]
