import copy
import decimal
import enum
import pickle
import random
import uuid
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import pytest
from google.protobuf.struct_pb2 import NULL_VALUE

from changehub import Client, Event, Invalid, Operation, Origin, Refused, Timestamp, v1


def event(**settings: Any) -> Event:
    return Event("shop", "orders", Operation.UPDATE, **settings)


def random_value(rng: random.Random) -> tuple[object, v1.Value]:
    # Lengths around the steps at which a length takes one more byte.
    length = rng.choice([0, 100, 16_350]) + rng.randrange(40)
    text = rng.choice("aé€😀") + "x" * length
    whole = rng.choice([-1, 1]) * rng.getrandbits(rng.randrange(64))
    digits = f"{whole}.{rng.randrange(1000):012}"
    double, octets = rng.uniform(-1e300, 1e300), rng.randbytes(length)
    seconds, nanos = rng.randrange(-62_135_596_800, 253_402_300_800), rng.randrange(10**9)
    choices: list[tuple[object, v1.Value]] = [
        (None, v1.Value(null_value=NULL_VALUE)),
        (False, v1.Value(bool_value=False)),
        (text, v1.Value(string_value=text)),
        (whole, v1.Value(int_value=whole)),
        (double, v1.Value(double_value=double)),
        (octets, v1.Value(bytes_value=octets)),
        (Decimal(digits), v1.Value(decimal_value=digits)),
        ([Decimal(digits), {text: None}], v1.Value(json_value=f'[{digits},{{"{text}":null}}]')),
        (
            Timestamp.from_nanoseconds(seconds * 10**9 + nanos),
            v1.Value(timestamp_value={"seconds": seconds, "nanos": nanos}),  # type: ignore[arg-type]
        ),
    ]
    return rng.choice(choices)


def test_records_are_written_as_protobuf_would_and_read_back(rng: random.Random) -> None:
    for _ in range(200):
        fields = {"é" * rng.randrange(80): random_value(rng) for _ in range(8)}
        native = {name: pair[0] for name, pair in fields.items()}
        messages = {name: pair[1] for name, pair in fields.items()}
        written = event(before=native, after=native).to_proto()
        assert dict(written.before) == dict(written.after) == messages
        assert Event.from_proto(written).after == native


def test_every_part_of_an_event_comes_back(client: Client) -> None:
    sent = event(
        before={"id": 1},
        after={"id": 1, "note": None},
        key_fields=["id"],
        id="e-1",
        time=Timestamp.from_nanoseconds(-1),
        origin=Origin(program="a", initial_program="b", user="c", transaction="d"),
        company="100",
        division="AAA",
        attributes={"traceparent": "00"},
        payload=b"\0\xff",
        content_type="application/octet-stream",
        ordering_key="order 1",
        priority=2,
        ttl=timedelta(hours=1, microseconds=1),
    )
    assert len(sent.to_proto().ListFields()) >= 17
    with client.consumer("s", "*") as consumer, client.publisher() as publisher:
        publisher.publish(sent)
        received = consumer.receive()[0].event
    assert received == sent
    assert pickle.loads(pickle.dumps(received)) == copy.deepcopy(received) == sent


def test_a_delivery_is_whole_whichever_part_is_read_first(client: Client) -> None:
    exact = {"d": v1.Value(decimal_value="1e3"), "same": v1.Value(int_value=1)}
    sent = event(before=exact, after={"d": 2, "same": 1}).to_proto()
    with client.consumer("s", "*") as consumer, client.publisher() as publisher:
        for _ in range(4):
            publisher.publish(sent)
        deliveries = [consumer.receive()[0] for _ in range(4)]
    assert deliveries[0].event.to_proto() == sent
    assert deliveries[1].event.changed == ["d"]
    assert pickle.loads(pickle.dumps(deliveries[2].event.before)) == {"d": 1000, "same": 1}
    assert deliveries[3].proto.event == sent
    for offset, delivery in enumerate(deliveries, 1):
        assert (delivery.offset, delivery.event.to_proto(), delivery.proto.event) == (offset, sent, sent)


@pytest.mark.parametrize("name", ["id", "company", "division", "content_type", "ordering_key"])
def test_a_lone_detail_is_sent(name: str) -> None:
    assert getattr(event(**{name: "x"}).to_proto(), name) == "x"


def test_asking_for_an_absent_field_does_not_add_it() -> None:
    record = Event.from_proto(event(after={"null": None}).to_proto()).after
    with pytest.raises(KeyError):
        record["absent"]
    assert (record.get("absent", 7), "absent" in record, dict(record)) == (7, False, {"null": None})


def test_a_received_record_is_published_as_it_came() -> None:
    fields = {"d": v1.Value(decimal_value="1e3"), "j": v1.Value(json_value='{"a": 1, "a": 2}')}
    received = Event.from_proto(v1.Event(operation=v1.OPERATION_CREATE, after=fields))
    assert dict(received.to_proto().after) == fields


class Colour(str, enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = -3


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (-(2**63), v1.Value(int_value=-(2**63))),
        (2**63, v1.Value(decimal_value=str(2**63))),
        pytest.param(10**5000, v1.Value(decimal_value="1" + "0" * 5000), id="huge"),
        (Decimal("0.00000010"), v1.Value(decimal_value="0.00000010")),
        (Decimal("1e-999999"), v1.Value(decimal_value="1E-999999")),
        (Colour.RED, v1.Value(string_value="red")),
        (Level.LOW, v1.Value(int_value=-3)),
        (bytearray(b"a"), v1.Value(bytes_value=b"a")),
        ((1.5, True, Colour.RED), v1.Value(json_value='[1.5,true,"red"]')),
    ],
)
def test_edges_and_subclasses(value: object, expected: v1.Value) -> None:
    with decimal.localcontext(decimal.Context(prec=2)):
        assert event(after={"f": value}).to_proto().after["f"] == expected


def test_a_decimal_beyond_python_is_an_error_whatever_the_context() -> None:
    record = Event.from_proto(event(after={"f": v1.Value(decimal_value="1e" + "9" * 30)}).to_proto()).after
    with decimal.localcontext(decimal.Context(traps=[])), pytest.raises(Invalid, match="exponent"):
        record["f"]


def circular() -> list[object]:
    items: list[object] = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Decimal("NaN"), "cannot be NaN"),
        (datetime.fromisoformat("2026-01-01T00:00"), "time zone"),
        (datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=1))), "years 1 to 9999"),
        (date(2026, 1, 1), "isoformat"),
        (uuid.UUID(int=0), "UUID"),
        pytest.param("\ud800", "surrogate", id="surrogate"),
        ({1: 2}, "keys"),
        ([float("inf")], "JSON has no inf"),
        ([b""], "JSON has no bytes"),
        (circular(), "nests over 64"),
    ],
)
def test_a_value_that_cannot_be_sent_exactly_is_refused(value: object, cause: str) -> None:
    with pytest.raises(Invalid, match=rf"after\['f'\] cannot be sent: .*{cause}"):
        event(after={"f": value}).to_proto()


@pytest.mark.parametrize(
    ("settings", "cause"), [({"key_fields": "id"}, "list of names"), ({"after": {1: 2}}, "name must be a str")]
)
def test_a_malformed_event_is_refused(settings: dict[str, object], cause: str) -> None:
    with pytest.raises(Invalid, match=cause):
        event(**settings).to_proto()


def test_a_timestamp_keeps_its_nanoseconds() -> None:
    plain = datetime(1970, 1, 1, microsecond=1, tzinfo=timezone.utc)
    same, later, latest = map(Timestamp.from_nanoseconds, (1000, 1001, 1002))
    assert plain == same != later
    assert hash(plain) == hash(same)
    assert plain < later < latest
    assert latest >= later > plain
    assert not latest <= later
    assert pickle.loads(pickle.dumps(later)).to_nanoseconds() == copy.deepcopy(later).to_nanoseconds() == 1001


def test_an_error_can_cross_to_another_process() -> None:
    error = Refused(3, "why", v1.Event(name="bad"), [])
    copied = pickle.loads(pickle.dumps(error))
    assert (type(copied), str(copied), copied.event.name) == (Refused, str(error), "bad")
