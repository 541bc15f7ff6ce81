"""A sweep's folder. Each result is stored as it arrives, which is all that resuming needs."""

import io
import json
import zipfile
from collections.abc import Collection
from pathlib import Path

from driftbus_lab.run_folder import claim_folder
from driftbus_lab.run_folder.stored import FORMAT, read_json, write_json
from driftbus_lab.sweep.figures import Figures
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically

_MARKER = "sweep.json"


class _Marker(Frozen):
    trials: list[str]


class _Result(Frozen):
    figures: Figures
    report: bool


class SweepFolder:
    """Takes up the sweep in `out` if `trials` holds all of its trials. It may hold more."""

    def __init__(self, out: Path | None, trials: Collection[str], overwrite: bool) -> None:
        resuming = out is not None and (out / _MARKER).is_file() and not overwrite
        self.path = claim_folder(out, "sweep", overwrite or resuming)
        self._results = self.path / "results"
        if resuming:
            earlier = read_json(self.path / _MARKER, _Marker).trials
            if not all(name in trials for name in earlier):
                raise UserError(
                    f"{self.path} holds a sweep with other scenarios or flags. Repeat its command "
                    "to resume it, choose another --out, or add --overwrite to start again"
                )
        else:
            for name in trials:
                self._result(name).unlink(missing_ok=True)
        self._results.mkdir(exist_ok=True)
        write_json(self.path / _MARKER, {"trials": list(trials)})

    def load(self, name: str, with_report: bool) -> Figures | None:
        """None for a trial that is still to be run."""
        if not self._result(name).is_file():
            return None
        stored = read_json(self._result(name), _Result)
        return stored.figures if stored.report or not with_report else None

    def store(self, name: str, figures: Figures, report: bytes | None) -> None:
        """`report` is the trial's run folder as a zip file."""
        if report:
            with zipfile.ZipFile(io.BytesIO(report)) as archive:
                archive.extractall(self.path / "runs" / name)
        stored = {"format": FORMAT, "figures": figures, "report": bool(report)}
        write_atomically(self._result(name), json.dumps(stored, indent=1).encode(), 0o644)

    def _result(self, name: str) -> Path:
        return self._results / f"{name}.json"
