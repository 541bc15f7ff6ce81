"""What another process has used, as Linux reports it."""

import re
import sys
import time
from pathlib import Path


def resident_mib(pid: int, *, peak: bool = False) -> float:
    """Shared libraries count in full."""
    key = "VmHWM" if peak else "VmRSS"
    (kib,) = re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def cpu_seconds(pid: int) -> float:
    """Of all its threads, from the process's CPU clock as clock_getcpuclockid(3) numbers it."""
    return time.clock_gettime((~pid << 3) | 2)


def unread_bytes(pipe: int) -> int:
    """What has been written to a pipe, and its reader has yet to take."""
    import fcntl  # Windows has neither of these modules.
    import termios

    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
