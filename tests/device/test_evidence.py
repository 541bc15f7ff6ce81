"""The evidence on a device's disk, and `edge-agent findings`."""

import csv
import errno
import io
import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_agent.cli import main
from driftbus_agent.runtime import evidence_keeper
from driftbus_agent.storage import evidence_folder
from driftbus_shared.errors import UserError
from driftbus_shared.findings import Numbered, Symptom
from tests.device.kit import agent_toml, append, run_to_end, running
from tests.health.kit import COLUMNS, START, pump

MODES = ("eco", "=1+1")
DATA = {"features": [*COLUMNS, "@mode"], "categories": {"@mode": MODES}, "time": "t"}
SPEC = {"fleet": "plant", "data": DATA}
HEADER = f"t,{','.join(DATA['features'])}\n"
FILE, FOLLOW = ({"kind": kind, "path": "rows.csv"} for kind in ("file", "follow"))
STUCK = Symptom("stuck", "flow")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(evidence_keeper, "_INTERVAL", 0.01)
    monkeypatch.setattr(evidence_keeper, "_AFTER_FAILURE", 0.01)


def text(table, first=0):
    rows = enumerate(table.tolist()[first:], first)
    return "".join(f"{START + n},{','.join(map(repr, row))},{MODES[n % 2]}\n" for n, row in rows)


def stuck(count=1500, start=1200, end=None):
    table = pump(0, count)
    table[start:end, 2] = 77.25
    return table


def device(folder, table, source=FILE, spec=SPEC, **tables):
    (folder / "rows.csv").write_text(HEADER + text(table))
    return agent_toml(folder, source, spec=spec, output={}, **tables)


def findings(config, *arguments, code=0):
    command = ["findings", *map(str, arguments), "--config", str(config)]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def rows_of(config, number):
    return list(csv.DictReader(io.StringIO(findings(config, number, "--csv", "-"))))


async def test_a_deviation_shows_what_was_read_against_what_was_expected(tmp_path):
    table = pump(0, 1800)
    table[1200:, 1] += 5
    config = device(tmp_path, table)
    await run_to_end(config)

    (line,) = findings(config).splitlines()[1:]
    assert line.split()[:3] == ["-", "L1", "open"] and "current" in line
    shown = findings(config, "L1")
    print(shown)
    assert "current: # read, o expected" in shown and max(map(len, shown.splitlines())) <= 100
    means = next(line.split() for line in shown.splitlines() if line.startswith("current  "))
    assert float(means[1]) - float(means[2]) == pytest.approx(0, abs=0.5)
    assert float(means[3]) - float(means[4]) == pytest.approx(5, abs=0.5)

    rows = rows_of(config, "L1")
    samples = [int(row["sample"]) for row in rows]
    assert samples == list(range(samples[0], samples[-1] + 1))
    assert samples[0] < 1100 and samples[-1] > 1330
    read = [[float(row[f"{name} (read)"]) for name in COLUMNS] for row in rows]
    assert np.array_equal(read, table[samples])
    assert {row["'@mode (read)"] for row in rows} == {"eco", "'=1+1"}
    folder = tmp_path / "d1.state/evidence"
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


async def test_it_is_there_while_the_agent_runs_and_closes_after_a_change_of_spec(tmp_path):
    table = stuck(2000, end=1500)
    config = device(tmp_path, table[:1500], FOLLOW)
    async with running(config) as agent:
        await agent.until(lambda: "L1  open" in findings(config))
        assert "flow is stuck" in findings(config, "l1")
    before = rows_of(config, "L1")

    data = {"features": ["power", "flow", "current"], "time": "t"}
    config = agent_toml(tmp_path, FOLLOW, spec={**SPEC, "data": data}, output={})
    append(tmp_path / "rows.csv", text(table, 1500))
    async with running(config) as agent:
        await agent.until(lambda: "L1  closed" in findings(config))
    assert "sample 150" in findings(config, "L1").split("  closed ")[1].splitlines()[0]
    assert rows_of(config, "L1") == before and "speed (read)" in before[0]


async def test_the_coordinators_numbers_and_the_devices_own_are_never_confused(tmp_path):
    table = stuck(2400, 1200, 1500)
    table[2000:, 0] = 900.5
    config = device(tmp_path, table, FOLLOW)
    async with running(config) as agent:
        await agent.until(lambda: "L2" in findings(config))
        assert "For the device's own number, write L1" in findings(config, 1, code=2)
        core = agent.pipeline.agent
        first, second = (
            (core.stream, one.symptom, one.opened.index) for one in core.monitor.journal.findings
        )
        earlier_stream = Numbered(9, first[0] + 1, *first[1:])
        core.evidence.on_numbers(7, [Numbered(2, *first), Numbered(1, *second), earlier_stream])
    assert findings(config, 2).startswith("Finding 2 (L1 on this device), closed: flow")
    assert findings(config, "L2").startswith("Finding 1 (L2 on this device), open: speed")
    assert "no finding that the coordinator numbered 9" in findings(config, 9, code=2)

    async with running(config) as agent:  # A new store gives the number 2 to the open one.
        await agent.has(2400)
        agent.pipeline.agent.evidence.on_numbers(8, [Numbered(2, *second)])
    assert findings(config, 2).startswith("Finding 1, 2 (L2 on this device)")
    assert findings(config, "L1").startswith("Finding L1, closed")


async def test_the_oldest_closed_ones_make_room(tmp_path):
    config = device(tmp_path, stuck())
    await run_to_end(config)
    folder = tmp_path / "d1.state/evidence"
    entry = json.loads((folder / "L1.json").read_text())
    for local in range(2, 60):
        finding = entry["finding"] | {"opened": {"index": local}}
        old = entry | {"local": local, "open": False, "finding": finding}
        (folder / f"L{local}.json").write_text(json.dumps(old))
        shutil.copy(folder / "L1.rows", folder / f"L{local}.rows")
    (folder / ".L60.rows.draft").write_bytes(bytes(2**20))

    await run_to_end(agent_toml(tmp_path, FILE, spec=SPEC, output={}, evidence={"mib": 1}))
    assert 0.9 < sum(path.stat().st_blocks * 512 for path in folder.iterdir()) / 2**20 <= 1
    kept = [int(line.split()[1][1:]) for line in findings(config, "--all").splitlines()[1:]]
    assert kept == [1, *range(kept[1], 60)] and kept[1] > 2
    assert "was removed to keep within evidence.mib" in findings(config, "L2", code=2)


async def test_switching_it_off_removes_it(tmp_path):
    await run_to_end(device(tmp_path, stuck(end=1400)))
    assert (folder := tmp_path / "d1.state/evidence").exists()
    table = np.concatenate([stuck(end=1400), stuck()])
    pipeline = await run_to_end(config := device(tmp_path, table, evidence={"keep": False}))
    assert STUCK in pipeline.agent.monitor.journal.open and not folder.exists()
    assert "keeps no evidence" in findings(config, code=2)


async def test_a_full_disk_delays_only_the_evidence(tmp_path, monkeypatch, caplog):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    table = stuck(1700)
    async with running(config := device(tmp_path, table[:1500], FOLLOW)) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(evidence_folder, "write_atomically", full)
            await agent.until(lambda: "cannot keep evidence" in caplog.text)
            append(tmp_path / "rows.csv", text(table, 1500))
            await agent.has(1700)
            assert "No finding is stored" in findings(config)
        await agent.until(lambda: "L1" in findings(config))
    assert rows_of(config, "L1")[-1]["flow (read)"] == "77.25"


async def test_a_finding_that_is_found_again_after_a_crash_is_kept_once(tmp_path):
    table, checkpoint = stuck(), tmp_path / "d1.state/checkpoint"
    await run_to_end(config := device(tmp_path, table[:1000]))
    older = checkpoint.read_bytes()
    append(tmp_path / "rows.csv", text(table, 1000))
    await run_to_end(config)
    listed = findings(config)
    checkpoint.write_bytes(older)
    await run_to_end(config)
    assert "L1  open" in listed and findings(config) == listed


async def test_bad_numbers_and_damaged_or_later_files_get_their_own_messages(tmp_path, caplog):
    await run_to_end(config := device(tmp_path, stuck()))
    assert "Give one like 41 or L7" in findings(config, "../x", code=2)
    assert "give its number" in findings(config, "--csv", "-", code=2)
    assert "does not exist on this device" in findings(config, "L5", code=2)
    rows, described = (tmp_path / f"d1.state/evidence/L1.{ending}" for ending in ("rows", "json"))
    rows.write_bytes(rows.read_bytes()[:-1] + b"?")
    assert "are damaged" in findings(config, "L1", "--csv", tmp_path / "out.csv", code=1)
    assert not (tmp_path / "out.csv").exists()

    described.write_text('{"format": 2}')
    assert "upgrade Driftbus" in findings(config, code=2)
    with pytest.raises(UserError, match="has format 2"):
        await run_to_end(config)
    described.write_text("{")
    await run_to_end(config)
    assert "L1.json is damaged" in caplog.text and "L1  open" in findings(config)
