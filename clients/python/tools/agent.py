"""The conformance agent; see clients/conformance/README.md. With the argument `asyncio` it uses that API."""

import asyncio
import base64
import inspect
import json
import os
import queue
import struct
import sys
import threading
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import grpc

import changehub
from changehub import Delivery, Event, Operation, Timestamp, v1

USES_ASYNCIO = sys.argv[1:] == ["asyncio"]
FAILURES = {"error": RuntimeError, "reject": changehub.Reject, "unavailable": changehub.Unavailable}
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def read_timestamp(text: str) -> datetime:
    seconds, nanos = map(int, text.split(","))
    return Timestamp.from_nanoseconds(seconds * 10**9 + nanos)


READERS: dict[str, Callable[[str], object]] = {
    "null": lambda _: None,
    "bool": lambda text: text == "true",
    "int": int,
    "double": lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    "string": str,
    "bytes": base64.b64decode,
    "decimal": Decimal,
    "timestamp": read_timestamp,
    "json": lambda text: json.loads(text, parse_float=Decimal),
}


def read_event(event: dict[str, Any]) -> Event:
    before, after = (
        {name: READERS[kind](text) for name, value in event[side].items() for kind, text in [value.split(":", 1)]}
        for side in ("before", "after")
    )
    operation = Operation(event["operation"])
    return Event(
        event["publisher"], event["name"], operation, key_fields=event["key_fields"], before=before, after=after
    )


def write_json(value: object) -> str:
    match value:
        case dict():
            return "{" + ",".join(f"{json.dumps(key)}:{write_json(item)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ",".join(map(write_json, value)) + "]"
        case Decimal():
            return str(value)
    return json.dumps(value)


def write_value(value: object) -> str:
    match value:
        case None:
            return "null:"
        case bool():
            return f"bool:{str(value).lower()}"
        case int():
            return f"int:{value}"
        case float():
            return f"double:{struct.pack('>d', value).hex()}"
        case str():
            return f"string:{value}"
        case bytes():
            return f"bytes:{base64.b64encode(value).decode()}"
        case Decimal():
            return f"decimal:{value}"
        case datetime():
            nanos = value.microsecond * 1000 + (value.nanosecond if isinstance(value, Timestamp) else 0)
            return f"timestamp:{(value - EPOCH) // timedelta(seconds=1)},{nanos}"
    return f"json:{write_json(value)}"


def write_delivery(delivery: Delivery) -> dict[str, object]:
    event = delivery.event
    written = {
        "publisher": event.publisher,
        "name": event.name,
        "operation": event.operation,
        "key_fields": event.key_fields,
        "before": {name: write_value(value) for name, value in event.before.items()},
        "after": {name: write_value(value) for name, value in event.after.items()},
    }
    return {"offset": delivery.offset, "attempt": delivery.attempt, "event": written, "changed": event.changed}


def write_error(error: Exception) -> dict[str, object]:
    if isinstance(error, grpc.RpcError):
        return {"message": error.details(), "code": error.code().name}
    written: dict[str, object] = {"message": str(error)}
    cause = error.__cause__ if isinstance(error, changehub.PublishStopped) else error
    if isinstance(cause, changehub.HubError):
        written["code"] = cause.code.name
    if isinstance(error, changehub.Refused):
        written["index"] = error.index
    return written


async def call(function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    """The two APIs have the same shape, so one agent drives both."""
    if not USES_ASYNCIO:
        return await asyncio.to_thread(function, *args, **kwargs)
    result = function(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


class Agent:
    def __init__(self) -> None:
        self.client: Any = None
        self.publisher: Any = None
        self.consumer: Any = None
        self.consuming: asyncio.Task[None] | None = None
        self.is_stopping = False
        self.outcomes: queue.Queue[dict[str, str]] = queue.Queue()
        self.output = threading.Lock()

    def say(self, **line: object) -> None:
        with self.output:
            print(json.dumps(line), flush=True)

    async def obey(self, command: dict[str, Any]) -> dict[str, object] | None:
        match command["do"]:
            case "connect":
                files = {name: command[name] for name in ("ca", "cert", "key") if name in command}
                make = changehub.AsyncClient if USES_ASYNCIO else changehub.Client
                tls = changehub.Tls(**files) if files else None
                self.client = make(command["server"], token=command.get("token"), tls=tls)
            case "create_subscriber":
                subscriptions = [changehub.subscription(f"{command['publisher']}:*")]
                subscriber = v1.Subscriber(name=command["name"], subscriptions=subscriptions)
                await call(self.client.admin.CreateSubscriber, v1.CreateSubscriberRequest(subscriber=subscriber))
            case "get_subscriber":
                found = await call(self.client.admin.GetSubscriber, v1.GetSubscriberRequest(name=command["name"]))
                return {"depth": found.status.depth}
            case "publisher":
                self.publisher = self.client.publisher(skip_unwanted="skip_unwanted" in command)
            case "publish":
                for event in command["events"]:
                    await call(self.publisher.publish, read_event(event))
            case "flush":
                return {"skipped": (await call(self.publisher.flush)).skipped}
            case "consume":
                self.consumer, self.is_stopping = None, False
                self.consuming = asyncio.create_task(self.consume(command["subscriber"], command.get("batch")))
                return None
            case "return":
                self.outcomes.put(command)
                return None
            case "stop":
                self.is_stopping = True
                if self.consumer:
                    self.consumer.stop()
                return None
            case unknown:
                raise ValueError(f"unknown command {unknown!r}")
        return {}

    def handle(self, given: Delivery | list[Delivery]) -> None:
        self.say(handle=[write_delivery(delivery) for delivery in (given if isinstance(given, list) else [given])])
        outcome = self.outcomes.get()
        if outcome["outcome"] != "ok":
            raise FAILURES[outcome["outcome"]](outcome.get("reason", ""))

    async def consume(self, subscriber: str, batch: int | None) -> None:
        handler = (lambda given: asyncio.to_thread(self.handle, given)) if USES_ASYNCIO else self.handle
        try:
            self.consumer = await call(self.client.consumer, subscriber)
            if self.is_stopping:
                self.consumer.stop()
            if batch:
                await call(self.consumer.run_batches, handler, max_events=batch)
            else:
                await call(self.consumer.run, handler)
            await call(self.consumer.close)
        except changehub.Error as error:
            self.say(stopped={"error": write_error(error)})
        else:
            self.say(stopped={})

    async def run(self) -> None:
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            try:
                if (answer := await self.obey(json.loads(line))) is not None:
                    self.say(ok=answer)
            except (changehub.Error, grpc.RpcError) as error:
                self.say(error=write_error(error))
        # A handler may still be blocked in its thread.
        os._exit(0)


asyncio.run(Agent().run())
