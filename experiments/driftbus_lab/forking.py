"""Spreading work over the cores, in forked processes that begin with all that this one holds."""

import contextlib
import gc
import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

from driftbus_shared.errors import DriftbusError

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_PROCESSES = 8
"""With more, they mostly wait for the coordinator."""


def usable_cores() -> int:
    """One where forking is unsafe, which is everywhere but on Linux."""
    import joblib  # It knows a container's limit too.

    return min(int(joblib.cpu_count()), _MOST_PROCESSES) if sys.platform == "linux" else 1


def map_on(processes: int, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Each process does a run of neighbouring jobs, so the first failure is the one raised."""
    processes = min(processes, len(jobs))

    def share(number: int) -> list[Result]:
        start, end = (len(jobs) * n // processes for n in (number, number + 1))
        return list(map(work, jobs[start:end]))

    if processes < 2:
        return list(map(work, jobs))
    with forked(share, processes) as run:
        return [result for own in run({n: n for n in range(processes)}).values() for result in own]


@contextlib.contextmanager
def forked(
    work: Callable[[Job], Result], processes: int
) -> Iterator[Callable[[Mapping[int, Job]], dict[int, Result]]]:
    """Gives a function that has processes do a job each, and returns the results by process.

    This process is number 0. The workers last until the block ends or this process is gone, so
    `work` may keep state in them.
    """
    pipes: list[Connection] = []

    def run(jobs: Mapping[int, Job]) -> dict[int, Result]:
        others = list(filter(None, jobs))
        with _lost_worker():
            for number in others:
                pipes[number - 1].send(jobs[number])
        results = {0: work(jobs[0])} if 0 in jobs else {}
        with _lost_worker():
            results |= {number: pipes[number - 1].recv() for number in others}
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        return results

    with contextlib.ExitStack() as stack:
        gc.freeze()  # Else the collector goes through all that is inherited, and so copies it.
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(20_000)  # Agents keep many small objects, and make hardly any cycles.
        for _ in range(processes - 1):
            ours, theirs = multiprocessing.Pipe()
            pipes.append(stack.enter_context(ours))
            fork = multiprocessing.get_context("fork")
            worker = fork.Process(target=_serve, args=(work, theirs, pipes), daemon=True)
            # The worker inherits the mask, so that Ctrl-C reaches only this process.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                with theirs:
                    worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield run


def _serve(work: Callable[[Job], object], pipe: Connection, parents: list[Connection]) -> None:
    for inherited in parents:  # While a copy is open, no worker would see the parent end.
        inherited.close()
    with contextlib.suppress(EOFError, OSError):
        while True:
            job = pipe.recv()
            try:
                result = work(job)
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                result = error
            pipe.send(result)


@contextlib.contextmanager
def _lost_worker() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise DriftbusError("a worker process has died, perhaps for lack of memory") from None
