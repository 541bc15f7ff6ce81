"""The stages of a long run: shown while they go, and timed for the report."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console

from driftbus_lab.console import progress_bar


class Timing(NamedTuple):
    stage: str
    wall_seconds: float
    cpu_seconds: float


class Stages:
    def __init__(self, console: Console) -> None:
        self.timings: list[Timing] = []
        self._console = console

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with the number of steps just done, out of `total`."""
        wall, cpu = time.perf_counter(), time.process_time()
        with progress_bar(self._console) as bar:
            task = bar.add_task(name, total=total)
            yield lambda steps: bar.advance(task, steps)
        timing = Timing(name, time.perf_counter() - wall, time.process_time() - cpu)
        self.timings.append(timing)
        self.say(f"{name}: {timing.wall_seconds:.1f} s ({timing.cpu_seconds:.1f} s of CPU)")

    def say(self, line: str) -> None:
        self._console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
