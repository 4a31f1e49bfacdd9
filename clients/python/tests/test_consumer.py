import asyncio
import threading
from datetime import timedelta
from typing import Any

import pytest
from grpc import StatusCode

from changehub import AsyncClient, Client, Delivery, HubError, Reject, Retry, v1
from support import Hub, create, drain, eventually, publish, status


def retry_policy(**durations: float) -> v1.RetryPolicy:
    settings: dict[str, Any] = {name: timedelta(seconds=seconds) for name, seconds in durations.items()}
    return v1.RetryPolicy(**settings)


@pytest.mark.parametrize("ordering", [v1.ORDERING_ORDERED, v1.ORDERING_PER_KEY, v1.ORDERING_UNORDERED])
def test_only_the_bad_event_of_a_batch_pays(client: Client, ordering: int) -> None:
    create(client, ordering=ordering)
    publish(client, range(10))
    done: list[tuple[int, int]] = []

    def handle(batch: list[Delivery]) -> None:
        if any(delivery.event.after["n"] == 5 for delivery in batch):
            raise Reject("five \ud800" + "€" * 5000)
        done.extend((delivery.event.after["n"], delivery.attempt) for delivery in batch)
        if len(done) == 9:
            consumer.stop()

    with client.consumer("s") as consumer:
        consumer.run_batches(handle)
    assert done == [(number, 1) for number in range(10) if number != 5]
    [dead] = client.dead_letters("s")
    assert (dead.delivery.offset, "five ?€" in dead.failure, status(client).depth) == (6, True, 0)


def test_a_delay_overrides_the_subscribers_wait(client: Client) -> None:
    create(client, retry=retry_policy(wait=3600, max_wait=3600))
    publish(client, [0])
    attempts = []

    def handle(delivery: Delivery) -> None:
        attempts.append(delivery.attempt)
        if delivery.attempt == 1:
            raise Retry("soon", delay=0.01)
        consumer.stop()

    with client.consumer("s") as consumer:
        consumer.run(handle)
    assert attempts == [1, 2]


def test_what_follows_a_failure_cannot_be_acknowledged(client: Client) -> None:
    create(client)
    publish(client, range(3))
    with client.consumer("s") as consumer:
        first, second, third = (consumer.receive()[0] for _ in range(3))
        first.ack()
        second.retry("no", delay=0)
        assert not third.is_leased
        third.ack()
    assert drain(client, 2) == [1, 2]


def test_an_async_handler_acknowledges_nothing_in_the_blocking_api(client: Client) -> None:
    create(client)
    publish(client, [0])

    async def handle(delivery: Delivery) -> None:
        pass

    with client.consumer("s") as consumer, pytest.raises(TypeError, match="AsyncClient"):
        consumer.run(handle)
    assert status(client).depth == 1


def test_a_cancelled_handler_keeps_its_event_first_in_line(hub: Hub, client: Client) -> None:
    create(client)
    publish(client, range(2))

    async def scenario() -> list[tuple[int, int]]:
        began = asyncio.Event()

        async def hang(delivery: Delivery) -> None:
            began.set()
            await asyncio.Event().wait()

        async with AsyncClient(hub.address) as client:
            consumer = await client.consumer("s")
            running = asyncio.create_task(consumer.run(hang))
            await began.wait()
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            assert [each.status.depth async for each in client.subscribers()] == [2]
            return [(delivery.offset, delivery.attempt) for delivery in [await anext(consumer), await anext(consumer)]]

    assert asyncio.run(scenario()) == [(1, 1), (2, 1)]


def test_extending_ends_for_a_handler_that_hangs(client: Client) -> None:
    create(client, retry=retry_policy(ack_deadline=0.2, wait=0.01))
    publish(client, [0])
    with client.consumer("s", max_handling_time=0.1) as consumer:
        [held] = consumer.receive()
        eventually(lambda: not held.is_leased)
        assert consumer.receive()[0].attempt > 1


def test_a_deleted_subscriber_is_not_brought_back(hub: Hub, client: Client) -> None:
    with client.consumer("s", "*") as consumer:
        hub.kill()
        hub.start()
        with Client(hub.address) as other:
            other.admin.DeleteSubscriber(v1.DeleteSubscriberRequest(name="s"))
        with pytest.raises(HubError) as raised:
            consumer.receive()
    assert raised.value.code is StatusCode.NOT_FOUND


def test_reconnecting_can_give_up(hub: Hub, client: Client) -> None:
    with client.consumer("s", "*", give_up_after=0.2) as consumer:
        hub.kill()
        with pytest.raises(HubError, match=f"gave up .* cannot reach a hub at {hub.address}"):
            consumer.receive()


def test_closing_says_when_settlements_are_unconfirmed(hub: Hub, client: Client) -> None:
    create(client)
    publish(client, range(2))
    consumer = client.consumer("s")
    consumer.receive()[0].ack()
    hub.kill()
    with pytest.raises(HubError):
        consumer.close()


def test_closing_leaves_no_thread(hub: Hub) -> None:
    before = set(threading.enumerate())
    with Client(hub.address) as client:
        assert client.consumer("s", "*").receive(timeout=0.01) == []
        client.publisher(skip_unwanted=True).publish(v1.Event(publisher="a", name="b", operation=v1.OPERATION_CREATE))
    eventually(lambda: set(threading.enumerate()) <= before)
