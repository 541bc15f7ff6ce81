"""systemd's notification protocol: lines of text, sent as datagrams to `$NOTIFY_SOCKET`."""

import contextlib
import os
import socket


def notify(*lines: str) -> None:
    """Report to systemd, if it is listening. This neither blocks nor fails."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address[:1] not in ("/", "@"):
        return
    if address[0] == "@":  # the abstract namespace
        address = "\0" + address[1:]
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        sender.sendto("\n".join(lines).encode(), address)


def watchdog_interval() -> float | None:
    """Seconds between signs of life: a third of `WatchdogSec`, if that applies to this process."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    mine = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    if mine and microseconds.isdecimal() and int(microseconds):
        return int(microseconds) / 3e6
    return None
