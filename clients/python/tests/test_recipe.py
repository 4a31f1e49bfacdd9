import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from changehub import Client, Event, Operation, v1
from exactly_once import SCHEMA
from support import PACKAGE, Hub, create, eventually, status


class Warehouse:
    """Publishes movements, and knows what the stock must then be."""

    def __init__(self, hub: Hub, client: Client, path: Path, database: sqlite3.Connection) -> None:
        self.hub, self.client, self.path, self.database = hub, client, path, database
        self.expected: Counter[str] = Counter()

    def add_item(self, item: str) -> None:
        self.database.execute("INSERT INTO stock VALUES (?, 0)", (item,))

    def move(self, item: str, times: int) -> None:
        with self.client.publisher() as publisher:
            for quantity in range(1, times + 1):
                after = {"item": item, "quantity": quantity}
                publisher.publish(Event("warehouse", "movements", Operation.CREATE, after=after, key_fields=["item"]))
                self.expected[item] += quantity

    def stock(self) -> dict[str, int]:
        return dict(self.database.execute("SELECT item, quantity FROM stock"))

    def consume_all(self) -> None:
        command = [sys.executable, str(PACKAGE / "recipes/exactly_once.py"), str(self.path)]
        with subprocess.Popen(command, env=self.hub.environment) as consumer:
            try:
                eventually(lambda: consumer.poll() is not None or status(self.client, "stock").depth == 0)
            finally:
                consumer.terminate()
        assert consumer.returncode == 0

    def die(self, moment: str) -> None:
        command = [sys.executable, str(PACKAGE / "tests/dying_consumer.py"), str(self.path), moment]
        assert subprocess.run(command, env=self.hub.environment).returncode == -signal.SIGKILL


@pytest.fixture
def warehouse(hub: Hub, client: Client, tmp_path: Path) -> Iterator[Warehouse]:
    path = tmp_path / "stock.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(SCHEMA)
        warehouse = Warehouse(hub, client, path, database)
        warehouse.add_item("bolt")
        yield warehouse


@pytest.mark.parametrize("ordering", [v1.ORDERING_ORDERED, v1.ORDERING_PER_KEY])
def test_through_kills_a_redrive_and_a_new_subscriber(warehouse: Warehouse, client: Client, ordering: int) -> None:
    create(client, "stock", "warehouse:movements:C", ordering=ordering)
    warehouse.move("bolt", 50)
    warehouse.die("before-commit")
    assert warehouse.stock() == {"bolt": 0}
    warehouse.die("after-commit")
    assert warehouse.stock()["bolt"] > 0
    assert status(client, "stock").depth == 50, "what was committed must come again"
    warehouse.consume_all()
    assert warehouse.stock() == warehouse.expected

    # Dead letters come back behind higher offsets, and the consumer dies on them too.
    warehouse.move("bolt", 3)
    warehouse.move("nut", 2)
    warehouse.move("bolt", 3)
    warehouse.consume_all()
    assert warehouse.stock() == {"bolt": warehouse.expected["bolt"]}
    warehouse.add_item("nut")
    assert client.redrive("stock") == 2
    warehouse.die("after-commit")
    warehouse.consume_all()
    assert warehouse.stock() == warehouse.expected

    client.admin.DeleteSubscriber(v1.DeleteSubscriberRequest(name="stock"))
    create(client, "stock", "warehouse:movements:C", ordering=ordering)
    warehouse.move("bolt", 5)
    assert status(client, "stock").last_offset == 5, "offsets must have started again"
    warehouse.consume_all()
    assert warehouse.stock() == warehouse.expected


def test_through_a_replay_and_a_new_hub(warehouse: Warehouse, hub: Hub, client: Client) -> None:
    create(client, "stock", "warehouse:movements:C", keep_delivered=timedelta(hours=1))
    warehouse.move("bolt", 5)
    warehouse.consume_all()
    hub.kill()
    hub.start()
    with Client(hub.address) as warehouse.client:
        assert warehouse.client.admin.Replay(v1.ReplayRequest(subscriber="stock")).count == 5
        warehouse.consume_all()
    assert warehouse.stock() == warehouse.expected

    hub.kill()
    shutil.rmtree(hub.data)
    hub.start()
    with Client(hub.address) as warehouse.client:
        create(warehouse.client, "stock", "warehouse:movements:C")
        warehouse.move("bolt", 5)
        warehouse.consume_all()
    assert warehouse.stock() == warehouse.expected
