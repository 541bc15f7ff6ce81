"""Counts the bytes of TCP streams, so that MQTT and gRPC are measured at the same level."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_HOST = "127.0.0.1"


@dataclass
class Tap:
    """One connection: what its client said first, and the bytes each way."""

    opening: bytes = b""
    up: int = 0
    down: int = 0


class Relay(socketserver.ThreadingTCPServer):
    """Listens on `port`, and passes each connection on to the port `target`. Both are loopback."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target: int) -> None:
        super().__init__((_HOST, 0), socketserver.BaseRequestHandler)
        self.port: int = self.server_address[1]
        self.taps: list[Tap] = []
        self._target = target

    @property
    def carried(self) -> int:
        return sum(tap.up + tap.down for tap in self.taps)

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError), socket.create_connection((_HOST, self._target)) as server:
            self.taps.append(tap := Tap())
            back = threading.Thread(target=_answers, args=(server, request, tap), daemon=True)
            back.start()
            for data in _carry(request, server):
                tap.opening = tap.opening or data
                tap.up += len(data)
            back.join()


@contextmanager
def relay_to(target: int) -> Iterator[Relay]:
    with Relay(target) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def _answers(server: socket.socket, client: socket.socket, tap: Tap) -> None:
    for data in _carry(server, client):
        tap.down += len(data)


def _carry(source: socket.socket, sink: socket.socket) -> Iterator[bytes]:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            yield data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
