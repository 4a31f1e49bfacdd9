"""Writes records in protobuf's encoding. Doing so directly is several times faster than filling in messages."""

import json
import math
import struct
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .. import v1
from .errors import Invalid
from .timestamp import write_time
from .values import EncodedBefore, Record

# A key on the wire is a field's number and its wire type.
_VARINT, _FIXED64, _SIZED = 0, 1, 2
BEFORE = v1.Event.BEFORE_FIELD_NUMBER << 3 | _SIZED
AFTER = v1.Event.AFTER_FIELD_NUMBER << 3 | _SIZED
EVENTS = v1.PublishRequest.EVENTS_FIELD_NUMBER << 3 | _SIZED
_ENTRY_NAME = 1 << 3 | _SIZED
_ENTRY_VALUE = 2 << 3 | _SIZED
_NULL = v1.Value.NULL_VALUE_FIELD_NUMBER << 3 | _VARINT
_BOOL = v1.Value.BOOL_VALUE_FIELD_NUMBER << 3 | _VARINT
_INT = v1.Value.INT_VALUE_FIELD_NUMBER << 3 | _VARINT
_DOUBLE = v1.Value.DOUBLE_VALUE_FIELD_NUMBER << 3 | _FIXED64
_STRING = v1.Value.STRING_VALUE_FIELD_NUMBER << 3 | _SIZED
_BYTES = v1.Value.BYTES_VALUE_FIELD_NUMBER << 3 | _SIZED
_DECIMAL = v1.Value.DECIMAL_VALUE_FIELD_NUMBER << 3 | _SIZED
_TIMESTAMP = v1.Value.TIMESTAMP_VALUE_FIELD_NUMBER << 3 | _SIZED
_JSON = v1.Value.JSON_VALUE_FIELD_NUMBER << 3 | _SIZED
# Stands for a whole Value, which brings its own key.
_VERBATIM = 0

_JSON_NESTING = 64
_MOST_LEADING_ZEROS = 100
_ONE_BYTE = [bytes([number]) for number in range(0x80)]


def _varint(number: int) -> bytes:
    if number < 0x80:
        return _ONE_BYTE[number]
    groups = []
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def sized(key: int, length: int) -> bytes:
    """What comes before a field of this length."""
    return _ONE_BYTE[key] + _varint(length)


@lru_cache(maxsize=16_384)
def _entry_head(side: int, name: str, kind: int, length: int) -> bytes:
    """All of a record's entry but the `length` bytes of its value. The rows of a table share a few of these."""
    if not isinstance(name, str):
        raise TypeError("a field's name must be a str")
    value = b"" if kind == _VERBATIM else sized(kind, length) if kind & 7 == _SIZED else _ONE_BYTE[kind]
    text = name.encode()
    entry = sized(_ENTRY_NAME, len(text)) + text + sized(_ENTRY_VALUE, len(value) + length) + value
    return sized(side, len(entry) + length) + entry


def write_record(side: int, record: Mapping[str, Any], parts: list[bytes]) -> None:
    fields = record.fields if type(record) is Record or type(record) is EncodedBefore else record
    for name, value in fields.items():
        try:
            # The usual kinds come first, and without a call.
            if type(value) is str:
                kind, body = _STRING, value.encode()
            elif type(value) is int and -(2**63) <= value < 2**63:
                kind, body = _INT, _varint(value << 1 ^ value >> 63)
            else:
                kind, body = _write_value(value)
            parts.append(_entry_head(side, name, kind, len(body)))
            parts.append(body)
        except (TypeError, ValueError) as error:
            raise Invalid(f"{'before' if side == BEFORE else 'after'}[{name!r}] cannot be sent: {error}") from None


def _write_value(value: object) -> tuple[int, bytes]:
    if value is None:
        return _NULL, b"\0"
    if isinstance(value, Decimal):
        return _DECIMAL, _decimal_text(value).encode()
    if isinstance(value, bool):
        return _BOOL, _ONE_BYTE[value]
    if isinstance(value, float):
        return _DOUBLE, struct.pack("<d", value)
    if isinstance(value, datetime):
        return _TIMESTAMP, write_time(value).SerializeToString()
    if isinstance(value, v1.Value):
        return _VERBATIM, value.SerializeToString()
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return _INT, _varint(value << 1 ^ value >> 63)
        return _DECIMAL, _decimal_text(Decimal(value)).encode()
    if isinstance(value, str):
        return _STRING, value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTES, bytes(value)
    if isinstance(value, Mapping | list | tuple):
        return _JSON, _json_text(value, _JSON_NESTING).encode()
    remedy = "send its isoformat()" if isinstance(value, date | time) else "convert it to a str, number or bytes"
    raise TypeError(f"no kind of value holds a {type(value).__name__}; {remedy}")


def _decimal_text(value: Decimal) -> str:
    if not value.is_finite():
        raise ValueError(f"a decimal cannot be {value}; send a float or None")
    text = Decimal.__str__(value)
    # Python writes 0.00000012 as 1.2E-7, which is not how anyone gave it.
    return f"{value:f}" if "E-" in text and value.adjusted() >= -_MOST_LEADING_ZEROS else text


def _json_text(value: object, depth_left: int) -> str:
    """The json module cannot write a Decimal, and would turn keys into text in silence."""
    if isinstance(value, Decimal):
        return _decimal_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}; send None or a str")
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, Mapping | list | tuple):
        raise TypeError(f"JSON has no {type(value).__name__}; convert it to a str or number")
    if depth_left == 0:
        raise ValueError(f"it nests over {_JSON_NESTING} deep; flatten it")
    if not isinstance(value, Mapping):
        return "[" + ",".join(_json_text(item, depth_left - 1) for item in value) + "]"
    if not all(isinstance(key, str) for key in value):
        raise TypeError("the keys of a JSON object must be str")
    return "{" + ",".join(f"{_json_text(key, 0)}:{_json_text(value[key], depth_left - 1)}" for key in value) + "}"
