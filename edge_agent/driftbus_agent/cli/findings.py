"""`edge-agent findings`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from driftbus_agent.storage.evidence_folder import Entry

LAST_SHOWN = 20


@click.command("findings")
@click.argument("number", required=False)
@click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write all the readings of finding NUMBER there. - is standard output.",
)
@click.option("--all", "everything", is_flag=True, help="List all, not just the last closed ones.")
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: agent.toml if there is one here, else /etc/edge-agent/agent.toml]",
)
def command(
    number: str | None, csv_path: Path | None, everything: bool, config: Path | None
) -> None:
    """List this device's findings, or show one with its readings.

    NUMBER is the coordinator's, such as 41, or the device's own, such as L7. It needs no
    coordinator, and is safe beside a running agent.
    """
    from driftbus_agent.config import load_config
    from driftbus_agent.deploy.system import usual_config
    from driftbus_agent.storage.evidence_folder import EvidenceFolder
    from driftbus_agent.storage.state_dir import EVIDENCE
    from driftbus_shared.errors import DriftbusError, UserError
    from driftbus_shared.evidence import unpack
    from driftbus_shared.evidence_text import evidence_lines, write_csv

    if number is not None and not re.fullmatch(r"[Ll]?[0-9]{1,16}", number):
        raise click.UsageError(f"{number!r} is no finding's number. Give one like 41 or L7")
    if csv_path and number is None:
        raise click.UsageError("--csv writes the readings of one finding: give its number")
    path = config or usual_config()
    settings = load_config(path)
    if not settings.evidence.keep:
        raise UserError(f"this device keeps no evidence: {path} has evidence.keep = false")
    folder = EvidenceFolder(settings.state_dir / EVIDENCE)
    try:
        entries = folder.entries(settings.device)
    except PermissionError:
        raise UserError(f"only the agent's user may read {folder.path}. Try sudo") from None
    if number is None:
        _list(entries, everything)
        return
    *earlier, entry = _numbered(entries, number)
    packed = folder.readings(entry)
    readings = unpack(packed) if packed else None
    why = "are damaged" if entry.size else "were not recorded: they came before the agent's start"
    if not csv_path:
        _describe(entry, earlier)
    if not readings:
        raise DriftbusError(f"the readings of {entry.name} {why}")
    if csv_path:
        write_csv(readings, csv_path)
    else:
        click.echo("\n".join(["", *evidence_lines(readings)]))


def _numbered(entries: list["Entry"], text: str) -> list["Entry"]:
    """A finding of the fleet may stand for several here. The last one has readings, if any has."""
    from driftbus_shared.errors import UserError

    number = int(text.lstrip("Ll"))
    local = [entry for entry in entries if entry.local == number]
    if not text.isdigit():
        if local:
            return local
        gone = entries and 0 < number < entries[-1].local
        why = "was removed to keep within evidence.mib" if gone else "does not exist on this device"
        raise UserError(f"finding L{number} {why}. `edge-agent findings` lists those that are here")
    if found := [entry for entry in entries if number in (n for _, n in entry.numbers)]:
        return sorted(found, key=lambda entry: bool(entry.size))
    hint = f" For the device's own number, write L{number}." if local else ""
    raise UserError(
        f"this device has no finding that the coordinator numbered {number}. It may be another "
        f"device's, or have been removed to keep within evidence.mib.{hint} "
        "`edge-agent findings` lists those that are here"
    )


def _list(entries: list["Entry"], everything: bool) -> None:
    from driftbus_shared.evidence_text import aligned
    from driftbus_shared.sentences import finding_text

    closed = [entry for entry in entries if not entry.open]
    shown = [entry for entry in entries if entry.open] + closed[0 if everything else -LAST_SHOWN :]
    rows = [["finding", "local", "state", "since", "until", "what"]]
    for entry in shown:
        finding, state = entry.finding, "open" if entry.open else "closed"
        times = _time(entry, "since"), _time(entry, "closed")
        rows.append([_numbers(entry) or "-", entry.name, state, *times, finding_text(finding)])
    click.echo("\n".join(aligned(rows, ">><<<<")) if shown else "No finding is stored.")
    if len(shown) < len(entries):
        click.echo(f"The last {LAST_SHOWN} of {len(closed):,} closed ones. --all lists every one.")


def _describe(entry: "Entry", earlier: list["Entry"]) -> None:
    from driftbus_shared.sentences import finding_text, printable

    finding, numbers = entry.finding, _numbers(entry)
    name = f"{numbers} ({entry.name} on this device)" if numbers else entry.name
    state = "open" if entry.open else "closed"
    click.echo(f"Finding {name}, {state}: {printable(finding_text(finding))}")
    for key in ("since", "opened", "closed"):
        if moment := getattr(finding, key):
            click.echo(f"  {key:<7}{_time(entry, key)}, sample {moment.index}")
    if earlier:
        click.echo(f"  The same number also stands for {', '.join(e.name for e in earlier)}.")


def _numbers(entry: "Entry") -> str:
    return ", ".join(str(number) for _, number in entry.numbers)


def _time(entry: "Entry", key: str) -> str:
    from driftbus_shared.sentences import time_text

    moment = getattr(entry.finding, key)
    return time_text(moment.time) if moment and moment.time is not None else "-"
