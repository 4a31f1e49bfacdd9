"""A real hub on loopback, and what the tests do with it."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from changehub import Client, Event, Operation, subscription, v1

PACKAGE = Path(__file__).parent.parent


class Hub:
    def __init__(self, data: Path) -> None:
        self.data = data
        self.address = "127.0.0.1:0"
        self.start()

    def start(self) -> None:
        binary = os.environ.get("CHANGEHUB_BIN")
        assert binary, "set CHANGEHUB_BIN to the hub's binary, such as target/debug/changehub"
        command = [binary, "serve", "--data", str(self.data), "--listen", self.address]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as output:
            self.address = output.readline().split()[-1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "CHANGEHUB_SERVER": self.address}


def create(client: Client, name: str = "s", selector: str = "*", **settings: Any) -> None:
    subscriber = v1.Subscriber(name=name, subscriptions=[subscription(selector)], **settings)
    client.admin.CreateSubscriber(v1.CreateSubscriberRequest(subscriber=subscriber))


def status(client: Client, name: str = "s") -> v1.SubscriberStatus:
    return client.admin.GetSubscriber(v1.GetSubscriberRequest(name=name)).status


def numbered(number: int) -> Event:
    return Event("shop", "orders", Operation.CREATE, key_fields=["n"], after={"n": number})


def publish(client: Client, numbers: Iterable[int]) -> None:
    with client.publisher() as publisher:
        for number in numbers:
            publisher.publish(numbered(number))


def drain(client: Client, count: int) -> list[int]:
    numbers: list[int] = []
    with client.consumer("s") as consumer:
        while len(numbers) < count:
            for delivery in consumer.receive(count - len(numbers)):
                numbers.append(delivery.event.after["n"])
                delivery.ack()
    return numbers


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
