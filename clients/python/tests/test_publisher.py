import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from changehub import AsyncClient, Client, Event, Invalid, Operation, PublishStopped, Refused, v1
from support import Hub, create, drain, eventually, numbered, publish, status


def test_a_small_journal_that_refuses_gets_all_in_order(client: Client) -> None:
    create(client, limits=v1.JournalLimits(max_depth=10, on_overflow=v1.OVERFLOW_ACTION_REFUSE))
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(drain, client, 100)
        publish(client, range(100))
        assert drained.result() == list(range(100))


def test_a_forgotten_producer_goes_on(hub: Hub, client: Client) -> None:
    with client.publisher() as publisher:
        publisher.publish(numbered(0))
        publisher.flush()
        hub.kill()
        shutil.rmtree(hub.data)
        hub.start()
        with Client(hub.address) as other:
            create(other)
        publisher.publish(numbered(1))
    assert drain(client, 1) == [1]


@pytest.mark.parametrize("size", [4 << 20, 17 << 20])
def test_a_refusal_gives_back_what_was_not_sent(client: Client, size: int) -> None:
    create(client)
    with client.publisher(max_buffered_bytes=64 << 20) as publisher:
        publisher.publish(numbered(0))
        publisher.publish(Event("shop", "large", Operation.CREATE, payload=bytes(size)))
        with pytest.raises(Refused) as raised:
            publisher.flush()
        with pytest.raises(Refused):
            publisher.publish(numbered(2))
    assert (raised.value.index, raised.value.event.name, status(client).depth) == (1, "large", 1)


def test_closing_raises_a_refusal_that_nobody_saw(hub: Hub) -> None:
    client = Client(hub.address)
    client.publisher().publish(Event("", "orders", Operation.CREATE))
    with pytest.raises(Refused, match="publisher"):
        client.close()


def test_an_invalid_value_does_not_stop_the_publisher(client: Client) -> None:
    with client.publisher() as publisher:
        with pytest.raises(Invalid):
            publisher.publish(Event("shop", "orders", Operation.CREATE, after={"f": object()}))
        assert publisher.publish(numbered(0)) == 0
        assert publisher.flush().accepted == 1
    with pytest.raises(PublishStopped, match="closed"):
        publisher.publish(numbered(1))


def test_the_buffer_is_bounded_and_waiting_ends(hub: Hub, client: Client) -> None:
    hub.kill()
    with client.publisher(max_buffered_bytes=2000, give_up_after=0.5) as publisher:
        with pytest.raises(PublishStopped, match="gave up") as raised:
            list(map(publisher.publish, map(numbered, range(1000))))
        assert (raised.value.accepted, raised.value.unconfirmed) == (0, publisher.totals.published)
        assert publisher.totals.published < 20


def test_a_refusal_counts_skipped_events_in_its_index(client: Client) -> None:
    create(client, selector="shop:orders")
    unwanted = Event("shop", "logs", Operation.CREATE)
    with client.publisher(skip_unwanted=True) as publisher:
        eventually(lambda: publisher.publish(unwanted) >= 0 and publisher.totals.skipped)
        index = publisher.publish(Event("shop", "orders", Operation.CREATE, priority=10))
        with pytest.raises(Refused) as raised:
            publisher.flush()
    assert raised.value.index == index == publisher.totals.published - 1


def test_a_cancelled_publish_was_not_queued(hub: Hub, client: Client) -> None:
    create(client)
    hub.kill()

    async def scenario() -> None:
        async with AsyncClient(hub.address) as client, client.publisher(max_buffered_bytes=1) as publisher:
            await publisher.publish(numbered(0))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(publisher.publish(numbered(1)), 0.05)
            with pytest.raises(TimeoutError):
                await publisher.flush(0.05)
            hub.start()
            await publisher.publish(numbered(2))

    asyncio.run(scenario())
    assert drain(client, 2) == [0, 2]


def test_overlapping_calls_keep_their_order(hub: Hub, client: Client) -> None:
    create(client)

    async def scenario() -> None:
        async with AsyncClient(hub.address) as client, client.publisher(max_buffered_bytes=30_000) as publisher:
            await asyncio.gather(*(publisher.publish(numbered(number)) for number in range(500)))

    asyncio.run(scenario())
    assert drain(client, 500) == list(range(500))


def test_exiting_without_a_flush_says_so(hub: Hub) -> None:
    hub.kill()
    program = "from changehub import *; Client().publisher().publish(Event('a', 'b', Operation.CREATE))"
    ended = subprocess.run([sys.executable, "-c", program], env=hub.environment, capture_output=True, text=True)
    assert ended.returncode == 0
    assert "not confirmed the last 1 events" in ended.stderr
