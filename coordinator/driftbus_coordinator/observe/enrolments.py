"""Which devices were enrolled or revoked. Only the broker knows, and it does not say.

So `driftbus enroll` and `revoke` leave a note in the state directory, whether or not a coordinator
runs. The coordinator copies it into its store, where a backup and a standby have it too.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS, Enrolment
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.config import Frozen
from driftbus_shared.files import write_atomically
from driftbus_shared.spec import Name

log = logging.getLogger(__name__)

FILE_NAME = "enrolments.json"


class _Notes(Frozen):
    format: Literal[1] = 1
    devices: dict[Name, Enrolment] = {}  # noqa: RUF012


def note(state_dir: Path, names: Iterable[str], state: Literal["enrolled", "revoked"]) -> None:
    """The caller holds the site's lock, so that no two commands write at once."""
    devices = _read(state_dir / FILE_NAME).devices
    entry = Enrolment(state=state, time=round(time.time(), 3))
    devices |= {n: entry for n in names if n not in devices or devices[n]["state"] != state}
    state_dir.mkdir(parents=True, exist_ok=True)
    write_atomically(
        state_dir / FILE_NAME, _Notes(devices=devices).model_dump_json().encode(), 0o644
    )


class EnrolmentReader:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._path = fleet, fleet.settings.state_dir / FILE_NAME
        self._seen: tuple[int, int] | None = None

    def look(self) -> None:
        """Take in what is new. It costs one `stat` if nothing is."""
        try:
            found = self._path.stat()
        except OSError:
            return
        if (found.st_ino, found.st_mtime_ns) == self._seen:
            return
        self._seen, fleet = (found.st_ino, found.st_mtime_ns), self._fleet
        for name, entry in _read(self._path).devices.items():
            known = fleet.records(ENROLMENTS).get(name)
            if known is None or entry["time"] > known["time"]:
                fleet.put(ENROLMENTS, name, entry)
                if entry["state"] == "revoked":
                    fleet.event("revoked", device=name)

    def note_forgotten(self, effects: Effects) -> None:
        """A device whose record was dropped must not pass for one that was never seen."""
        for name in (event["device"] for event in effects.events if event["type"] == "forgotten"):
            if record := self._fleet.records(ENROLMENTS).get(name):
                self._fleet.put(ENROLMENTS, name, record | {"forgotten": True})


async def follow(service: CoordinatorService) -> None:
    """Take in each note within a second, until cancelled."""
    reader = EnrolmentReader(service.coordinator.core.fleet)
    service.coordinator.before_storing.append(reader.note_forgotten)
    while True:
        reader.look()
        service.flush()
        await asyncio.sleep(1)


def _read(path: Path) -> _Notes:
    try:
        return _Notes.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        pass
    except (OSError, ValueError):
        log.warning("cannot read %s, so `status` may not know who is enrolled or revoked", path)
    return _Notes()
