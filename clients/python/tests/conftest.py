import os
import random
from collections.abc import Iterator
from pathlib import Path

import pytest

from changehub import Client
from support import Hub


@pytest.fixture
def hub(tmp_path: Path) -> Iterator[Hub]:
    hub = Hub(tmp_path / "data")
    yield hub
    hub.kill()


@pytest.fixture
def client(hub: Hub) -> Iterator[Client]:
    with Client(hub.address) as client:
        yield client


@pytest.fixture
def rng() -> random.Random:
    seed = int(os.environ.get("SEED") or random.getrandbits(32))
    print(f"SEED={seed}")
    return random.Random(seed)
