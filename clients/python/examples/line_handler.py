"""A custom handler that appends each event's body to a file, as a line.

python line_handler.py 50051 orders.jsonl
changehub subscribers create archive 'shop:orders' --to grpc://127.0.0.1:50051
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from changehub import v1


class LineHandler(v1.HandlerServiceServicer):
    def __init__(self, path: str) -> None:
        self._path = path
        self._writing = threading.Lock()

    def Open(self, request: v1.OpenRequest, context: grpc.ServicerContext) -> v1.OpenResponse:
        # Only the handler knows its arguments, so it is the one to refuse a wrong one.
        if request.arguments:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "this handler takes no arguments; remove them")
        return v1.OpenResponse()

    def Handle(self, request: v1.HandleRequest, context: grpc.ServicerContext) -> v1.HandleResponse:
        bodies = [parcel.body for parcel in request.parcels]
        if not all(bodies):
            return unavailable("this handler needs a body; choose a format other than protobuf")
        try:
            self._append(bodies)
        except OSError as error:
            return unavailable(str(error))
        return v1.HandleResponse(results=[v1.HandleResult(outcome=v1.OUTCOME_SUCCESS)] * len(bodies))

    def Close(self, request: v1.CloseRequest, context: grpc.ServicerContext) -> v1.CloseResponse:
        return v1.CloseResponse()

    def _append(self, lines: list[bytes]) -> None:
        with self._writing, open(self._path, "a+b") as file:
            # A crash may have cut the last line short. Its event comes again.
            if file.tell() > 0:
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.write(b"\n")
            file.write(b"\n".join(lines) + b"\n")
            # The hub forgets an event at its success, so it must be on disk by then.
            file.flush()
            os.fsync(file.fileno())


def unavailable(reason: str) -> v1.HandleResponse:
    """No event is at fault: the hub waits, and sends them all again."""
    return v1.HandleResponse(results=[v1.HandleResult(outcome=v1.OUTCOME_UNAVAILABLE, reason=reason)])


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: line_handler.py PORT FILE")
    server = grpc.server(ThreadPoolExecutor())
    v1.add_HandlerServiceServicer_to_server(LineHandler(sys.argv[2]), server)
    port = server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
