"""Selectors, and the patterns in them."""

import string
from collections.abc import Iterable
from functools import lru_cache

from .. import v1
from .errors import Invalid
from .event import NUMBERS, Operation

_LETTERS = dict(zip("cudsxfqrlt", Operation, strict=True))
_WORDS = {"insert": Operation.CREATE} | {operation.value: operation for operation in Operation}
_M3_PRIORITIES = {"p1": 1, "p2": 5, "p3": 9}
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def subscription(selector: str, *, where: str = "") -> v1.Subscription:
    """Reads `PUBLISHER:NAME[:OPERATIONS]`, `*` or M3's `M3:OOHEAD:CUD:false:P2`. `where` is a condition in CEL."""
    try:
        parsed = _parse(selector)
    except ValueError as error:
        raise Invalid(f"{selector!r} is not a selector: {error}") from None
    parsed.condition = where
    return parsed


def _parse(selector: str) -> v1.Subscription:
    parts = [part.strip() for part in selector.split(":")]
    if parts == ["*"]:
        parts.append("*")
    if len(parts) < 2:
        raise ValueError("write PUBLISHER:NAME[:OPERATIONS], such as shop:orders:CU or shop:*, or * for all")
    publisher, name, *rest = parts
    # An empty part is more often an unset variable than a wish for everything.
    if not (publisher and name):
        raise ValueError(f"its {'name' if publisher else 'publisher'} is empty; write * for any")
    parsed = v1.Subscription(publisher=publisher, name=name)
    match [fold_case(part) for part in rest]:
        case []:
            operations = "*"
        case [operations] | [operations, "true" | "false"]:
            pass
        case [operations, "true" | "false", priority]:
            if priority not in _M3_PRIORITIES:
                raise ValueError(f"its priority {rest[2]!r} is not P1, P2 or P3")
            parsed.priority = _M3_PRIORITIES[priority]
        case _:
            raise ValueError("it has too many parts; the longest form is PUBLISHER:NAME:OPERATIONS:false:P2")
    if operations != "*":
        named = (NUMBERS[operation] for part in operations.split(",") for operation in _operations(part.strip()))
        parsed.operations.extend(dict.fromkeys(named))
    return parsed


def _operations(text: str) -> list[Operation]:
    if text in _WORDS:
        return [_WORDS[text]]
    if text and all(letter in _LETTERS for letter in text):
        return [_LETTERS[letter] for letter in text]
    known = ", ".join(f"{letter.upper()} ({operation})" for letter, operation in _LETTERS.items())
    raise ValueError(f"{text!r} names no operations; use * or some of {known}")


def fold_case(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def _matches(pattern: str, name: str) -> bool:
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    rest = name[len(first) :]
    for piece in filter(None, middle):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(last)


class Interest:
    """Which of one publisher's events anybody wants."""

    def __init__(self, interests: Iterable[v1.Interest]) -> None:
        patterns = [(fold_case(interest.name) or "*", interest.operations[:]) for interest in interests]

        @lru_cache(maxsize=4096)
        def wants(name: str, operation: int) -> bool:
            name = fold_case(name)
            return any(_matches(pattern, name) and (not only or operation in only) for pattern, only in patterns)

        self.wants = wants
