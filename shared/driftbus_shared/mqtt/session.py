"""One connection to one address, never reused: paho's client, driven by the event loop.

Topics are given and handed over without `broker.topic_prefix`, which exists only on the wire.
"""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt import problems
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.topics import Publication

KEEPALIVE = 45
TIMEOUT = 30.0
"""Seconds for the broker to answer a login or a change of subscriptions."""
_BURST = 200
_CORK: int = getattr(socket, "TCP_CORK", 0)
_LOGIN = 0
"""Stands for the login among packet ids, which start at 1."""


class Session:
    """`ended` gets the reason once it fails. Whoever made a session must `close` it."""

    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        will: Publication | None = None,
        on_message: Callable[["Session", Publication], None] = lambda *_: None,
        on_acknowledged: Callable[[], None] = lambda: None,
    ) -> None:
        self.broker, self.client_id = broker, client_id
        self.in_flight = 0
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Exception] = self._loop.create_future()
        self._deliver, self._on_acknowledged = on_message, on_acknowledged
        self._prefix = broker.on_wire("")
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._socket: Any = None
        self._keep_alive_timer: asyncio.TimerHandle | None = None
        self._login_error: BaseException | None = None
        self._accepted = self._closed = self._write_blocked = False
        self._packets = self._unwritten = 0
        self._websocket = bool(broker.address.path)
        self._client = self._make_client(will)

    def _make_client(self, will: Publication | None) -> Client:
        broker, path = self.broker, self.broker.address.path
        client = Client(
            CallbackAPIVersion.VERSION2,
            self.client_id,
            transport="websockets" if path else "tcp",
            reconnect_on_failure=False,
        )
        if path:
            client.ws_set_options(path)
        if context := broker.tls_context():
            client.tls_set_context(context)
        if broker.username is not None:
            client.username_pw_set(broker.username, broker.secret())
        if will:
            client.will_set(self._prefix + will.topic, will.payload, 1, will.retain)
        client.max_inflight_messages = 0
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe = client.on_unsubscribe = self._on_answer
        client.on_message, client.on_publish = self._on_message, self._on_publish
        client.on_socket_register_write = self._on_output
        client.on_socket_close = self._release
        client.on_log = self._on_log
        return client

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def end(self, reason: Exception) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    async def open(self) -> None:
        """Connect and log in. This and the other coroutines raise the reason if the session ends.

        paho's connect blocks and cannot be cancelled. In a daemon thread, a silent name server or
        peer does not hold up the end of the process.
        """
        threading.Thread(target=self._connect, name="mqtt-connect", daemon=True).start()
        await self._answer(_LOGIN)

    async def subscribe(self, filters: Sequence[str], qos: int) -> None:
        _, mid = self._client.subscribe([(self._prefix + name, qos) for name in filters])
        for name, code in zip(filters, await self._answer(mid), strict=False):
            if code.is_failure:
                raise problems.denied(name, self.broker)

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        _, mid = self._client.unsubscribe([self._prefix + name for name in filters])
        await self._answer(mid)

    def send(self, publication: Publication) -> None:
        topic, payload, retain = publication
        self._client.publish(self._prefix + topic, payload, 1, retain)
        self.in_flight += 1
        self._unwritten += 1

    def close(self, *, cleanly: bool = False) -> None:
        """After a clean close, the broker discards the will."""
        self._closed = True
        if cleanly:
            self._client.disconnect()
            self._write()
        if (sock := self._socket) is not None:
            self._release()
            sock.close()

    async def _answer(self, mid: int | None) -> Any:
        answer = self._answers[mid or _LOGIN] = self._loop.create_future()
        await asyncio.wait([answer, self.ended], timeout=TIMEOUT, return_when="FIRST_COMPLETED")
        if answer.done():
            return answer.result()
        if self._accepted:
            self.end(LinkProblem("lost", f"{self.broker.address} stopped answering"))
        self.end(problems.unreachable(TimeoutError(), self.broker))
        raise self.ended.result()

    def _connect(self) -> None:
        address, error = self.broker.address, None
        try:
            self._client.connect(address.host, address.port, KEEPALIVE)
        except Exception as failure:
            error = failure
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._on_socket_open, error)

    def _on_socket_open(self, error: Exception | None) -> None:
        if error:
            self.end(problems.unreachable(error, self.broker))
            return
        self._socket = sock = self._client.socket()
        if self._closed or sock is None:
            self.close()
            return
        if self._websocket:
            _keep_half_sent_frames(sock)
        plain = socket.socket(fileno=sock.fileno())  # a WebSocket has no options of its own
        with suppress(OSError):  # the peer has gone already, as the first read will show
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.detach()
        self._loop.add_reader(sock.fileno(), self._read)
        self._keep_alive()
        self._read()  # first, as a TLS alert says more than a failed write
        self._write()

    def _release(self, *_: Any) -> None:
        """The socket is about to close."""
        sock, self._socket = self._socket, None
        if sock is not None and not self._loop.is_closed():
            self._loop.remove_reader(sock.fileno())
            self._loop.remove_writer(sock.fileno())
        if isinstance(sock, ssl.SSLSocket) and not (self._accepted or self._closed):
            self._read_alert(sock)
        if self._keep_alive_timer:
            self._keep_alive_timer.cancel()

    def _read_alert(self, sock: ssl.SSLSocket) -> None:
        """A broker that refuses our certificate says why, and resets the connection. If writing the
        login fails on that reset, paho never reads the reason."""
        try:
            sock.recv(1)
        except OSError as error:
            if "ALERT" in str(error):
                self._login_error = error

    def _keep_alive(self) -> None:
        self._keep_alive_timer = self._loop.call_later(KEEPALIVE / 15, self._keep_alive)
        self._client.loop_misc()

    def _read(self) -> None:
        """One packet per turn of a busy event loop would starve the link that everyone talks to."""
        try:
            for _ in range(_BURST):
                before = self._packets
                if self._socket is None or self._client.loop_read() or self._packets == before:
                    break
        except Exception as error:  # paho cannot parse what the peer sends
            self.end(problems.unreachable(error, self.broker))
            self.close()
        if hasattr(self._socket, "pending") and self._socket.pending():
            self._loop.call_soon(self._read)  # decrypted already, so the socket shows nothing

    def _write(self) -> None:
        """paho writes each packet by itself. Corked, a burst shares its TCP segments."""
        burst, self._unwritten = self._unwritten > 1 and _CORK and not self._websocket, 0
        if (sock := self._socket) is not None:
            if burst:
                _cork(sock, True)
            self._client.loop_write()
            if burst:
                _cork(sock, False)
        if self._socket is not None and self._client.want_write() != self._write_blocked:
            self._write_blocked = not self._write_blocked
            if self._write_blocked:
                self._loop.add_writer(self._socket.fileno(), self._write)
            else:
                self._loop.remove_writer(self._socket.fileno())

    def _on_output(self, *_: Any) -> None:
        if self._socket is not None:
            self._loop.call_soon(self._write)

    def _on_log(self, *_: Any) -> None:
        """paho only logs a socket's error, such as the alert that refuses our certificate."""
        if isinstance(error := sys.exception(), OSError):
            self._login_error = error

    def _on_connect(self, client: Client, data: Any, flags: Any, code: Any, more: Any) -> None:
        if code.is_failure:
            self.end(problems.turned_away(str(code), self.client_id, self.broker))
        else:
            self._accepted, client.on_log = True, None
            self._on_answer(client, data, _LOGIN, code, more)

    def _on_disconnect(self, *_: Any) -> None:
        if self._accepted:
            self.end(LinkProblem("lost", f"lost the connection to {self.broker.address}"))
        else:
            self.end(problems.hung_up(self._login_error, self.broker))

    def _on_answer(self, client: Client, data: Any, mid: int, codes: Any, more: Any) -> None:
        if answer := self._answers.pop(mid, None):
            answer.set_result(codes)

    def _on_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        self._packets += 1
        self._unwritten += message.qos  # Its acknowledgement.
        if (topic := message.topic).startswith(self._prefix):
            topic = topic[len(self._prefix) :]
            self._deliver(self, Publication(topic, bytes(message.payload), bool(message.retain)))

    def _on_publish(self, *_: Any) -> None:
        self._packets += 1
        self.in_flight -= 1
        self._on_acknowledged()


def _cork(sock: socket.socket, on: bool) -> None:
    with suppress(OSError):  # The write has found the connection lost, or will.
        sock.setsockopt(socket.IPPROTO_TCP, _CORK, on)


def _keep_half_sent_frames(websocket: Any) -> None:
    """paho's WebSocket returns 0 for a frame that it sent in part, and the packet is forgotten.

    If the socket seems full instead, paho offers the packet again, which sends the rest.
    """
    send = websocket.send

    def send_or_block(data: bytes) -> int:
        if count := int(send(data)):
            return count
        raise BlockingIOError

    websocket.send = send_or_block
