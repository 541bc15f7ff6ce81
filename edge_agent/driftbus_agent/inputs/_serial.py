"""The bytes of a serial port, through noise and however often it is unplugged."""

import contextlib
import logging
import os
import re
import select
import termios
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from driftbus_agent.formats.numbers import take_apart
from driftbus_agent.formats.options import MAX_LINE

log = logging.getLogger(__name__)

SPEEDS = {
    int(name[1:]): getattr(termios, name) for name in dir(termios) if re.match("B[1-9]", name)
}
"""The system's constant for each baud rate."""

_RETRY = 0.25
_QUIET = 0.1
"""A port that is silent for so many seconds is between two lines."""
_CHUNK = 4096
_CONTROL = bytes(set(range(32)) - set(b"\t\r\n"))
_MARK_NOISE = bytes.maketrans(_CONTROL, b"\x7f" * len(_CONTROL))
"""No number holds this byte and no reader strips it, so noise costs its row and alters none."""
_NOISE = b"\x7f" + bytes(range(0xF5, 0x100))
"""What a sensor's output sends as it powers up. UTF-8 has none of the high ones."""


def port_bytes(
    path: Path, baud: int | None, text: bool, stop: threading.Event, lose: Callable[[str], None]
) -> Generator[bytes, None, None]:
    """Gives b"" when the port has gone. With `text`, a control character is taken for noise."""
    said = None
    while not stop.is_set():
        try:
            port = _open(path, baud)
        except (OSError, termios.error) as error:
            if said != (said := error.args[1]):
                log.warning("waiting for the serial port %s: %s", path, said)
        else:
            said = None
            log.info("reading the serial port %s", path)
            try:
                midway = bool(select.select([port], [], [], _QUIET)[0])
                chunks = _chunks(port, _MARK_NOISE if text else None, stop)
                if start := _start(chunks, midway, lose) if text else b"":
                    yield start
                yield from chunks
            finally:
                os.close(port)
            yield b""
        stop.wait(_RETRY)


def _open(path: Path, baud: int | None) -> int:
    """In raw mode, so that no byte is echoed or acted on. Parity and data bits stay as they are."""
    port = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    if not os.isatty(port):  # another kind of device, which has no modes
        return port
    with contextlib.ExitStack() as unless_usable:
        unless_usable.callback(os.close, port)
        _, _, framing, _, *speeds, keys = termios.tcgetattr(port)
        keys[termios.VMIN], keys[termios.VTIME] = 1, 0
        framing |= termios.CLOCAL | termios.CREAD
        speeds = [SPEEDS[baud]] * 2 if baud else speeds
        termios.tcsetattr(port, termios.TCSANOW, [termios.INPCK, 0, framing, 0, *speeds, keys])
        unless_usable.pop_all()
    return port


def _chunks(port: int, table: bytes | None, stop: threading.Event) -> Iterator[bytes]:
    while not stop.is_set():
        if select.select([port], [], [], _RETRY)[0]:
            try:
                chunk = os.read(port, _CHUNK)
            except BlockingIOError:
                continue
            except OSError:  # It was unplugged.
                return
            if not chunk:
                return
            yield chunk.translate(table)


def _start(chunks: Iterator[bytes], midway: bool, lose: Callable[[str], None]) -> bytes:
    """The first bytes, without the first line if that may be only the end of a row.

    `24,5,ok` could have been `124,5,ok`. A header has no number, and a JSON object opens as one.
    """
    start = bytearray()
    for chunk in chunks:
        start += chunk
        if re.search(rb"[\r\n]", chunk) or len(start) > MAX_LINE:
            break
    clean = bytes(start).lstrip(_NOISE)
    line = re.split(rb"[\r\n]", clean)[0]
    cells = re.split(r"[,;|\s]", line.decode("latin-1"))
    is_row = line.endswith(b"}") or any(map(take_apart, cells))
    if (midway or clean != start) and is_row and not line.startswith(b"{"):
        lose("the port was opened in the middle of a row")
        return clean[len(line) :].lstrip(b"\r\n")
    return clean
