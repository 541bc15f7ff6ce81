"""Running trials with joblib, in processes here or on a Dask cluster."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from driftbus_lab.sweep.figures import Figures, figures_of
from driftbus_lab.trial import Trial
from driftbus_shared.errors import DriftbusError, UserError

_CONNECT_SECONDS = 10


class Finished(NamedTuple):
    """Either `figures`, or the `problem` that ended the trial."""

    name: str
    figures: Figures | None = None
    report: bytes | None = None
    problem: str | None = None


def run_trials(
    trials: Mapping[str, Trial], reports: bool, jobs: int | None, dask: str | None
) -> Iterator[Finished]:
    """Yields each trial as it ends. Workers write nothing, so they need no shared file system."""
    if not trials:
        return
    calls = [joblib.delayed(_run)(name, trial, reports) for name, trial in trials.items()]
    each = {"batch_size": 1, "pre_dispatch": "all", "return_as": "generator_unordered"}
    if dask is None:
        with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
            yield from joblib.Parallel(min(jobs or joblib.cpu_count(), len(calls)), **each)(calls)
        return
    with _dask_client(dask) as client:
        if sum(client.nthreads().values()) > 1:
            with joblib.parallel_config(backend="dask"):
                yield from joblib.Parallel(-1, **each)(calls)
        else:  # Given a single thread, joblib would run everything here instead of there.
            from distributed import as_completed

            futures = [client.submit(call, *arguments, pure=False) for call, arguments, _ in calls]
            yield from (future.result() for future in as_completed(futures))


def _run(name: str, trial: Trial, with_report: bool) -> Finished:
    try:
        outcome, report = trial.run(), None
        if with_report:
            with tempfile.TemporaryDirectory(prefix="driftbus-") as scratch:
                folder = Path(scratch, "run")
                folder.mkdir()
                outcome.write(folder)
                report = Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()
        return Finished(name, figures_of(outcome), report)
    except Exception as error:  # One trial's failure must not cost the others.
        known = isinstance(error, DriftbusError)
        return Finished(name, problem=str(error) if known else repr(error))


@contextmanager
def _dask_client(dask: str) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(dask, timeout=_CONNECT_SECONDS)
    except ValueError as error:
        raise UserError(f"--dask: expected an address such as tcp://host:8786: {error}") from None
    except OSError:
        raise DriftbusError(f"no Dask scheduler answers at {dask}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError:
            raise DriftbusError(f"the Dask scheduler at {dask} has no workers") from None
        yield client
