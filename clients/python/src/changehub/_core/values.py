"""Reads and compares the values of a record."""

import json
from collections.abc import Callable, Iterator, Mapping
from decimal import Context, Decimal, InvalidOperation
from typing import Any

from .. import v1
from .errors import Invalid
from .partial import read_only_before
from .timestamp import read_time

# Under a caller's context that traps nothing, a number out of range would turn into NaN.
_STRICT = Context(traps=[InvalidOperation])
_NUMBERS = ("int_value", "double_value", "decimal_value")


def _read_decimal(text: str) -> Decimal:
    try:
        return Decimal(text, _STRICT)
    except InvalidOperation:
        raise Invalid(f"the exponent of {text[:60]} is too large for Decimal; read it from delivery.proto") from None


def _read_json_integer(text: str) -> int | Decimal:
    # An int has no negative zero, and Python may be set to read no more than 640 digits of one.
    return Decimal(text) if text == "-0" or len(text) > 640 else int(text)


_READERS: dict[str | None, Callable[[Any], Any]] = {
    "null_value": lambda _: None,
    "decimal_value": _read_decimal,
    "timestamp_value": read_time,
    "json_value": json.JSONDecoder(parse_float=_read_decimal, parse_int=_read_json_integer).decode,
}


def read_value(value: v1.Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind is None:
        raise Invalid("a value is of a kind that this client does not know; upgrade the changehub package")
    content = getattr(value, kind)
    reader = _READERS.get(kind)
    return reader(content) if reader else content


def same_value(a: v1.Value, b: v1.Value) -> bool:
    """As the hub's `changed()`: numbers are compared by their value, whatever their kind or trailing zeros."""
    kind_a, kind_b = a.WhichOneof("kind"), b.WhichOneof("kind")
    if kind_a in _NUMBERS and kind_b in _NUMBERS:
        # A double counts as its shortest digits, so that 0.1 equals the decimal 0.1.
        text_a, text_b = str(getattr(a, kind_a)), str(getattr(b, kind_b))
        return text_a == text_b or _read_decimal(text_a) == _read_decimal(text_b)
    return a == b


class Record(Mapping[str, Any]):
    """A received record. A field is converted when it is read, and published again exactly as it came."""

    __slots__ = ("fields",)

    def __init__(self, fields: Mapping[str, v1.Value]) -> None:
        self.fields = fields

    def __getitem__(self, name: str) -> Any:
        # Indexing a protobuf map would add the missing key.
        value = self.fields.get(name) if isinstance(name, str) else None
        if value is None:
            raise KeyError(name)
        return read_value(value)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.fields

    def __iter__(self) -> Iterator[str]:
        # Protobuf's own order differs from one run to the next.
        return iter(sorted(self.fields))

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (dict(self.fields),)


class EncodedBefore(Record):
    """The `before` of an encoded delivery, decoded when it is first used."""

    __slots__ = ("_delivery",)

    def __init__(self, delivery: bytes) -> None:
        self._delivery = delivery

    def __getattr__(self, name: str) -> Mapping[str, v1.Value]:
        # Python comes here only while the slot is empty.
        if name != "fields":
            raise AttributeError(f"a record has no attribute {name!r}")
        fields: Mapping[str, v1.Value] = read_only_before(self._delivery).event.before
        self.fields = fields
        return fields
