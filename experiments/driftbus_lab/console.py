"""What the terminal shows while a fleet runs: a progress bar, and drifts and moves as they come."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from driftbus_lab.plan import Event, Observer
from driftbus_shared.finding_events import finding_url
from driftbus_shared.sentences import Wording, printable

_STYLES = {
    "finding": "red",
    "explained": "cyan",
    "drift": "yellow",
    "joined": "cyan",
    "founded": "green",
    "merged": "magenta",
    "pruned": "",
}
_TENTHS = 10


def progress_bar(console: Console) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        refresh_per_second=4,
        transient=True,
        disable=not console.is_terminal,
    )


class ConsoleObserver(Observer):
    """Off a terminal, a line at every tenth of the run stands in for the bar."""

    wants_page = True
    holds_page = False
    """Whether a person at the terminal says when the page is to end."""

    def __init__(
        self, console: Console, bar: Progress, title: str, wording: Wording | None
    ) -> None:
        self._console, self._bar, self._title, self._wording = console, bar, title, wording
        self._task = bar.add_task(title, total=None)
        self._tenths = 0
        self._page: str | None = None

    def say(self, line: str) -> None:
        self._console.print(Text(line))

    def on_broker(self, host: str, port: int, product: str) -> None:
        note = (
            ", embedded, since Mosquitto is missing or cannot start" if product == "amqtt" else ""
        )
        self.say(f"Broker: {product} on {host}:{port}{note}")
        self.say(f"Watch:  mosquitto_sub -h {host} -p {port} -t 'driftbus/+/events/#' -v")

    def on_page(self, url: str) -> None:
        self._page = url
        self.say(f"Page:   {url}")

    async def on_last_sample(self) -> None:
        if not (self.holds_page and sys.stdin.isatty() and self._console.is_terminal):
            return
        self.say("The run is over, and the page stays up. Press Enter to close it and sum up.")
        loop, pressed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, pressed.set)
        try:
            await pressed.wait()
        finally:
            loop.remove_reader(sys.stdin)
        sys.stdin.readline()

    def on_progress(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        tenths = done * _TENTHS // max(total, 1)
        if tenths > self._tenths and not self._console.is_terminal:
            self._tenths = tenths
            self.say(f"{self._title}: {done:,} of {total:,} samples")

    def on_event(self, event: Event) -> None:
        if self._wording and event["type"] in _STYLES:
            kind = (f"  {event['type']:<8} ", _STYLES[event["type"]])
            self._console.print(Text.assemble(kind, printable(self._wording.event(event))))
            if self._page and event["type"] == "finding" and event["state"] == "open":
                self.say(f"{'':11}Evidence: {finding_url(self._page, event['finding'])}")


@contextmanager
def watching(title: str, wording: Wording | None = None) -> Iterator[ConsoleObserver]:
    """With a `wording`, each finding and move gets a line as it comes."""
    console = Console(highlight=False, soft_wrap=True)
    with progress_bar(console) as bar:
        yield ConsoleObserver(console, bar, title, wording)
