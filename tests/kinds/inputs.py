"""Made-up sensor logs from fixed seeds, and `driftbus-lab replay` run on them in this process."""

import csv
import json
import math
import random
import shutil
import tempfile
import tomllib
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from driftbus_lab.cli import main

FILES = Path(__file__).parent / "files"


def write(name, folder) -> Path:
    """One of `FILES`, or a case below, such as `healthy.csv`. A case's suffix may be left out.

    An agent's configuration, such as `lone.agent.toml`, comes with its spec and its log.
    """
    path = Path(folder) / name
    if (FILES / name).is_file():
        shutil.copyfile(FILES / name, path)
        if name.endswith(".agent.toml"):
            config = tomllib.loads(path.read_text())
            write(config["spec"], folder)
            write(config["input"]["path"], folder)
        return path
    suffix = path.suffix or (".jsonl" if name == "on_off" else ".csv")
    return write_rows(path.with_suffix(suffix), CASES[path.stem]())


def write_rows(path, rows) -> Path:
    """Dicts as CSV under the first one's keys, or as JSON Lines if `path` ends in `.jsonl`."""
    rows = list(rows)
    if path.suffix == ".jsonl":
        lines = [json.dumps(row, default=str) for row in rows]
    else:
        lines = [",".join(map(str, cells)) for cells in [rows[0], *(r.values() for r in rows)]]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


class Replayed(NamedTuple):
    """`predictions` has the rows of predictions.csv, as text. A refused run has only `output`."""

    output: str
    events: list[dict]
    predictions: list[dict]
    folder: Path

    @property
    def spec(self):
        return tomllib.loads((self.folder / "fleet.toml").read_text(encoding="utf-8"))


def replay(path, *arguments, exit_code=0) -> Replayed:
    """Replay `path` on the memory bus, into a new folder beside it."""
    out = Path(tempfile.mkdtemp(prefix="run-", dir=path.parent)) / "run"
    flags = ["--transport", "memory", "--learner", "numpy", "--out", out]
    result = CliRunner().invoke(main, ["replay", *map(str, (path, *arguments, *flags))])
    assert result.exit_code == exit_code, (result.output, result.exception)
    if exit_code:
        return Replayed(result.output, [], [], out)
    events = (out / "events.jsonl").read_text(encoding="utf-8").splitlines()
    with (out / "predictions.csv").open(encoding="utf-8", newline="") as file:
        predictions = list(csv.DictReader(file))
    return Replayed(result.output, list(map(json.loads, events)), predictions, out)


T0 = datetime(2026, 1, 5)  # a Monday
CASES = {}


def case(f):
    CASES[f.__name__] = f
    return f


def pump(n, step=5):
    """A healthy pump: power follows flow and temp, with noise of SD 3."""
    r = random.Random(1)
    flow = 50
    wander = 0
    for i in range(n):
        flow += 0.2 * (50 - flow) + r.gauss(0, 7)
        wander += -0.02 * wander + r.gauss(0, 0.1)
        temp = 20 + 4 * math.sin(2 * math.pi * i * step / 1440) + wander + r.gauss(0, 0.1)
        yield (
            i,
            r,
            {
                "time": T0 + timedelta(minutes=step * i),
                "flow": round(flow, 1),
                "temp": round(temp, 2),
                "power": round(200 + 6 * flow + 8 * temp + r.gauss(0, 3), 1),
            },
        )


@case
def healthy():
    for _i, _, x in pump(2500):
        yield x


@case
def counter_daily():
    total = 0
    for i, _, x in pump(2500):
        total = 0 if i % 288 == 0 else total + x["power"] / 12000
        yield x | {"today": round(total, 3), "count": (64000 + i) % 65536}


def vane(end):
    q = random.Random(2)
    for i, _, x in pump(2500):
        mean = 300 + (end - 300) * min(max((i - 1200) / 400, 0), 1) + 25 * math.sin(i / 37)
        yield x | {
            "wind_dir": round(mean + q.gauss(0, 5)) % 360,
            "nacelle": round(mean + q.gauss(0, 2)) % 360,
        }


@case
def angle_wraps():
    yield from vane(360)


@case
def angle_control():
    yield from vane(240)


@case
def unavailable():
    for i, _, x in pump(1500):
        yield x | (
            {"temp": "unavailable"} if 900 <= i < 1200 else {"temp": "unknown"} if i == 1200 else {}
        )


@case
def coarse_offset():
    for i, _, x in pump(2500):
        yield x | {"temp": round(x["temp"]) + (10 if i >= 1500 else 0)}


@case
def fine_offset():
    for i, _, x in pump(2500):
        yield x | {"temp": round(x["temp"] + (10 if i >= 1500 else 0), 2)}


@case
def weekdays():
    for _i, _, x in pump(96 * 28, 15):
        if x["time"].weekday() < 5 and 7 <= x["time"].hour < 18:
            yield x


@case
def clock_2038():
    for i, _, x in pump(1500):
        yield x | ({"time": datetime(2038, 1, 19, 3, 14, 7)} if i == 700 else {})


@case
def on_off():
    for i, _, x in pump(600):
        on = i // 7 % 2
        x |= {
            "state": "ON" if on else "OFF",
            "contact": bool(i // 11 % 2),
            "power": round(x["power"] + 400 * on + 100 * (i // 11 % 2), 1),
        }
        yield x
        yield x


@case
def night():
    q = random.Random(3)
    cloud = 0
    for i in range(1500):
        hour = i / 20 % 24 + 0.001
        cloud += -0.03 * cloud + q.gauss(0, 0.03)
        sun = max(0, math.sin(math.pi * (hour - 7) / 11.5)) if 7 < hour < 18.5 else 0
        light = 500 * sun * min(1, max(0.1, 0.6 + cloud))
        temp = 10 + 4 * math.sin(math.pi * (hour - 9) / 12) + q.gauss(0, 0.1)
        yield {
            "time": T0 + timedelta(minutes=3 * i),
            "light": round(light, 1),
            "temp": round(temp, 1),
            "panel_temp": round(temp + 0.03 * light + q.gauss(0, 0.2), 1),
        }


@case
def on_change():
    for i, r, x in pump(800):
        level = [20, 40, 30][(i + 5) // 120 % 3]
        if i < 4 or (i + 5) % 120 == 0:
            yield {"time": x["time"], "name": "setpoint", "value": level + (4 - i if i < 3 else 0)}
        yield {"time": x["time"], "name": "flow", "value": x["flow"]}
        yield {
            "time": x["time"],
            "name": "power",
            "value": round(200 + 6 * x["flow"] + 8 * level + r.gauss(0, 3), 1),
        }


@case
def long_gap():
    for i, _, x in pump(60):
        for k in ("power", "flow", "temp"):
            yield {"time": x["time"] + timedelta(hours=i // 10), "name": k, "value": x[k]}


def stamped(form):
    for _i, _, x in pump(72, 60):
        yield x | {"time": format(x["time"] + timedelta(days=67), form)}


@case
def time_yymmdd():
    yield from stamped("%y/%m/%d %H:%M")


@case
def time_yyyymmddhh():
    yield from stamped("%Y%m%d%H")


@case
def time_2400():
    for x in stamped("%Y-%m-%d %H:%M"):
        t = datetime.fromisoformat(x["time"])
        yield x | {
            "time": f"{t - timedelta(days=1):%d/%m/%Y} 24:00"
            if t.hour == 0
            else f"{t:%d/%m/%Y %H:%M}"
        }
