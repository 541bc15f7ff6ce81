"""`driftbus findings N --readings`: fetching a finding's readings from its device."""

import base64
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from driftbus_coordinator.config import load_config
from driftbus_coordinator.core.records import NUMBERS
from driftbus_coordinator.observe.finding_detail import finding_detail
from driftbus_coordinator.runtime import control
from driftbus_coordinator.storage.store import Store, open_store
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.evidence import LARGEST_READINGS, Readings, unpack
from driftbus_shared.evidence_text import evidence_lines, write_csv
from driftbus_shared.messages import EVIDENCE_PART
from driftbus_shared.sentences import printable


def show_readings(
    config_path: Path, number: int, devices: tuple[str, ...], csv_path: Path | None
) -> None:
    settings = load_config(config_path).coordinator
    with open_store(settings) as store:
        finding = finding_detail(store, number, time.time())
        device = _device_to_ask(store, finding, devices)
    readings = _fetch(settings.state_dir, device, number)
    if csv_path:
        write_csv(readings, csv_path)
    else:
        title = f"Finding {number} on {device}: {printable(finding['text'])}"
        click.echo("\n".join([title, "", *evidence_lines(readings)]))


def _device_to_ask(store: Store, finding: Mapping[str, Any], chosen: tuple[str, ...]) -> str:
    """The fleet's finding has readings on each device that opened one of its own."""
    number, own = finding["finding"], finding["device"]
    if len(chosen) > 1:
        raise UserError("readings come from one device at a time: give --device once")
    if own:
        if chosen and chosen[0] != own:
            raise UserError(f"finding {number} is about {own}, not {chosen[0]}")
        return str(own)
    lists = store.records(NUMBERS).items()
    known = sorted(name for name, its in lists if any(n.number == number for n in its.latest))
    if chosen and chosen[0] in (*known, *finding["devices"]):
        return chosen[0]
    wrong = f"{chosen[0]} has no part in it. " if chosen else ""
    raise UserError(
        f"finding {number} is the fleet's. {wrong}Pick a device with --device: "
        f"{', '.join(known or finding['devices'])}"
    )


def _fetch(state_dir: Path, device: str, finding: int) -> Readings:
    """Evidence is completed once, some rows after its finding opened. If that happens between two
    parts, they do not fit together, and a second fetch gets the complete one."""
    for _ in range(2):
        packed, question = (
            b"",
            {"device": device, "finding": finding, "fetch": secrets.randbits(48)},
        )
        while True:
            part = control.call(state_dir, "evidence", start=len(packed), **question)
            packed += (content := base64.b64decode(part["readings"]))
            if part["size"] > LARGEST_READINGS:
                raise DriftbusError(f"{device} offers over {LARGEST_READINGS:,} bytes of readings")
            if len(packed) >= part["size"] or len(content) < EVIDENCE_PART:
                break
        if readings := unpack(packed):
            return readings
    raise DriftbusError(f"the readings that {device} has of finding {finding} are damaged")
