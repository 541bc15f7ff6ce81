"""`state_dir/evidence`: for the finding L7, `L7.json` says what it is and `L7.rows` has its
readings. Each file is replaced whole, so it can be read while the agent runs."""

import json
import logging
import re
import shutil
from pathlib import Path
from typing import Literal

from pydantic import Field

from driftbus_shared.config import Frozen, check_format
from driftbus_shared.files import write_atomically
from driftbus_shared.findings import Finding

log = logging.getLogger(__name__)

FORMAT = 1
_BLOCK = 4096
_ENTRY = re.compile(r"L([0-9]{1,15})\.json")


class EvidenceSettings(Frozen):
    """`mib` bounds the folder. With `share`, the coordinator may fetch a finding's readings."""

    keep: bool = True
    mib: float = Field(16.0, ge=1)
    share: bool = False


class Entry(Frozen):
    """`local` is the device's own number. `numbers` are pairs of a coordinator's epoch and its
    number for the finding, the latest last. `size` is the bytes of its `rows`.

    One that is not `open` has no time of closing if a crash made the device forget it.
    """

    format: Literal[1] = 1
    device: str
    local: int
    stream: int
    finding: Finding
    open: bool = True
    numbers: tuple[tuple[int, int], ...] = ()
    rows: int = 0
    size: int = 0

    @property
    def name(self) -> str:
        return f"L{self.local}"

    def content(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()

    def on_disk(self) -> int:
        """The bytes of its two files, in whole blocks."""
        return sum(-(-size // _BLOCK) * _BLOCK for size in (len(self.content()), self.size))


class EvidenceFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def entries(self, device: str) -> list[Entry]:
        """Oldest first. Those from before the device got this name lose their numbers."""
        entries = []
        for path in self._files():
            if _ENTRY.fullmatch(path.name) and (entry := _read_entry(path)):
                unnumbered = {} if entry.device == device else {"numbers": ()}
                entries.append(entry.model_copy(update=unnumbered))
        return sorted(entries, key=lambda entry: entry.local)

    def readings(self, entry: Entry) -> bytes | None:
        try:
            return (self.path / f"{entry.name}.rows").read_bytes()
        except FileNotFoundError:
            return None

    def write(self, entry: Entry, readings: bytes | None) -> None:
        """None leaves the readings as they are."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        if readings:
            write_atomically(self.path / f"{entry.name}.rows", readings)
        write_atomically(self.path / f"{entry.name}.json", entry.content())

    def drop(self, local: int) -> None:
        for ending in ("json", "rows"):
            (self.path / f"L{local}.{ending}").unlink(missing_ok=True)

    def remove_leftovers(self, entries: list[Entry]) -> None:
        """Drafts and rows that a crash left behind, and the files of damaged entries."""
        names = {entry.name for entry in entries}
        for path in self._files():
            if re.match(r"\.?L[0-9]+\.(json|rows)", path.name) and path.stem not in names:
                path.unlink()

    def remove(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path)
            log.info("evidence.keep is false, so %s is removed", self.path)

    def _files(self) -> list[Path]:
        try:
            return list(self.path.iterdir())
        except FileNotFoundError:
            return []


def _read_entry(path: Path) -> Entry | None:
    try:
        values = json.loads(path.read_bytes())
        check_format(values, path, FORMAT)
        if (entry := Entry.model_validate(values)).name == path.stem:
            return entry
    except FileNotFoundError:  # The agent has just made room.
        return None
    except (ValueError, RecursionError):
        pass
    log.warning("%s is damaged, so that finding's evidence is lost", path)
    return None
