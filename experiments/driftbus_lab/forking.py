"""Spreading work over the cores, in forked processes that begin with all that this one holds."""

import contextlib
import gc
import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import TypeVar

from driftbus_lab.plan import Plan
from driftbus_shared.errors import DriftbusError

Job = TypeVar("Job")
Result = TypeVar("Result")

_FEWEST_ROWS = 20_000
_MOST_PROCESSES = 8
"""With more, they mostly wait for the coordinator."""


def usable_cores(plan: Plan) -> int:
    """One for a short run. Forking is unsafe off Linux, and once torch has started its threads."""
    rows = sum(len(stream.y) for stream in plan.streams.values())
    forkable = sys.platform == "linux" and plan.learner in ("auto", "numpy", "numba")
    if rows < _FEWEST_ROWS or not forkable:
        return 1
    import joblib  # It knows a container's limit too.

    return min(int(joblib.cpu_count()), _MOST_PROCESSES)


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
