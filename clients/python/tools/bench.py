"""Measures changehub beside NATS JetStream: bench.py CHANGEHUB_ADDR NATS_URL [EVENTS]

Both sides turn dicts of 16 fields, before and after, into messages and wait for the server's acknowledgements; then
they turn messages into records, read a field, check the order and acknowledge. NATS publishes asynchronously, and
acknowledges once a batch. Its rate for consuming is the better of a pull and a push consumer.
"""

import asyncio
import json
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

import nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, StorageType

import changehub
from changehub import Delivery, Event, Operation, v1

BATCH = 1000
KEY = ["id"]
ROW: dict[str, object] = {
    **{f"text{n}": f"value-{n}" for n in range(10)},
    **{f"num{n}": 1000 * n + 7 for n in range(4)},
    "price": 12.5,
}


def changes(events: int) -> Iterator[tuple[dict[str, object], dict[str, object]]]:
    for number in range(events):
        yield {"id": number, **ROW}, {"id": number, **ROW, "num0": number}


class Tally:
    def __init__(self, events: int) -> None:
        self.events = events
        self.seen = 0

    def count(self, number: int) -> None:
        if number != self.seen:
            sys.exit(f"event {number} came in place of event {self.seen}")
        self.seen += 1

    @property
    def is_complete(self) -> bool:
        return self.seen == self.events


def report(system: str, work: str, events: int, seconds: float) -> None:
    line = {"language": "python", "system": system, "work": work, "events_per_second": round(events / seconds)}
    print(json.dumps(line), flush=True)


async def measure_changehub(address: str, name: str, events: int) -> None:
    async with changehub.AsyncClient(address) as client:
        subscriber = v1.Subscriber(name=name, subscriptions=[changehub.subscription(f"{name}:*")])
        await client.admin.CreateSubscriber(v1.CreateSubscriberRequest(subscriber=subscriber))
        start = time.perf_counter()
        async with client.publisher() as publisher:
            for before, after in changes(events):
                await publisher.publish(
                    Event(name, "items", Operation.UPDATE, key_fields=KEY, before=before, after=after)
                )
        report("changehub", "publish", events, time.perf_counter() - start)

        tally = Tally(events)

        async def handle(batch: list[Delivery]) -> None:
            for delivery in batch:
                tally.count(delivery.event.after["id"])
            if tally.is_complete:
                consumer.stop()

        start = time.perf_counter()
        async with client.consumer(name) as consumer:
            await consumer.run_batches(handle)
        report("changehub", "consume", events, time.perf_counter() - start)
        # Unforced, so it fails if anything is left unacknowledged.
        await client.admin.DeleteSubscriber(v1.DeleteSubscriberRequest(name=name))


async def pull(stream: JetStreamContext, name: str, tally: Tally) -> None:
    config = ConsumerConfig(ack_policy=AckPolicy.ALL, max_ack_pending=8 * BATCH)
    subscription = await stream.pull_subscribe(name, "pull", config=config)
    while not tally.is_complete:
        batch = await subscription.fetch(min(BATCH, tally.events - tally.seen), timeout=30)
        for message in batch:
            tally.count(json.loads(message.data)["after"]["id"])
        await (batch[-1].ack_sync() if tally.is_complete else batch[-1].ack())


async def push(stream: JetStreamContext, name: str, tally: Tally) -> None:
    last: asyncio.Future[Msg] = asyncio.get_running_loop().create_future()

    async def handle(message: Msg) -> None:
        tally.count(json.loads(message.data)["after"]["id"])
        if tally.is_complete:
            last.set_result(message)
        elif tally.seen % BATCH == 0:
            await message.ack()

    config = ConsumerConfig(ack_policy=AckPolicy.ALL, max_ack_pending=8 * BATCH)
    await stream.subscribe(name, durable="push", cb=handle, config=config, manual_ack=True)
    await (await last).ack_sync()


async def measure_nats(url: str, name: str, events: int) -> None:
    connection = await nats.connect(url)
    stream = connection.jetstream()
    await stream.add_stream(name=name, subjects=[name], storage=StorageType.FILE)
    encode = json.JSONEncoder(separators=(",", ":")).encode
    head: dict[str, Any] = {"publisher": name, "name": "items", "operation": "update", "key_fields": KEY}
    start = time.perf_counter()
    for before, after in changes(events):
        await stream.publish_async(name, encode({**head, "before": before, "after": after}).encode())
    await stream.publish_async_completed()
    report("nats", "publish", events, time.perf_counter() - start)
    if (stored := (await stream.stream_info(name)).state.messages) != events:
        sys.exit(f"NATS stored {stored} of {events} events")

    times = []
    for consume in (pull, push):
        start = time.perf_counter()
        await consume(stream, name, Tally(events))
        times.append(time.perf_counter() - start)
    report("nats", "consume", events, min(times))
    await stream.delete_stream(name)
    await connection.close()


def main() -> None:
    if len(sys.argv) not in (3, 4):
        print("usage: bench CHANGEHUB_ADDR NATS_URL [EVENTS]", file=sys.stderr)
        sys.exit(2)
    name, events = f"py{uuid.uuid4().hex[:6]}", int(sys.argv[3]) if len(sys.argv) == 4 else 100_000
    asyncio.run(measure_changehub(sys.argv[1], name, events))
    asyncio.run(measure_nats(sys.argv[2], name, events))


main()
