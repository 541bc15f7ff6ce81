"""What a replay needed to read the logs rightly reaches the fleet that starts from it."""

import asyncio
import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from driftbus_agent import Device
from driftbus_agent.features.encoder import Encoder
from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_agent.inputs._messages import Gateway, MessageInput
from driftbus_coordinator.config import load_config
from driftbus_lab import replaying
from driftbus_shared import migration
from driftbus_shared.spec import DataSpec
from tests.device.kit import SPEC, agent_toml, append, fleet_toml, logged, run_to_end, running
from tests.replay.test_command import QUICK, replay

START = datetime(2026, 1, 12, 23, 30)
DATA = {"features": ["a", "b"], "target": "y", "task": "regression"}
NAMED = "--target y --features a,b"


def log(row, header="t,a,b,y", count=60):
    rows = (row(START + timedelta(minutes=n), n) for n in range(count))
    return "\n".join([*filter(None, [header]), *rows]) + "\n"


CASES = {
    "missing": (log(lambda t, n: f"{t},{n if n % 4 else 65535},1,{n}.5"), "--missing 65535"),
    "timezone": (log(lambda t, n: f"{t},{n},1,{n}.5"), "--timezone Asia/Tokyo"),
    "decimal": (log(lambda t, n: f"{t};1.{n:03};1;{100 + n}", "t;a;b;y"), "--decimal ,"),
    "decimal found": (
        log(lambda t, n: f"{t};1.{n:03};{n / 40:.0f};{'7,5' if n > 30 else n}", "t;a;b;y"),
        "",
    ),
    "date order": (
        log(lambda t, n: f"01/02/2026 {t:%H:%M},{n},1,{n}.5", count=29),
        "--date-order mdy",
    ),
    "date order found": (log(lambda t, n: f"{t:%d/%m/%Y %H:%M},{n},1,{n}.5"), ""),
    "time format": (log(lambda t, n: f"{1000 * n},{n},1,{n}.5"), "--time t --time-format ms"),
    "skip": ("t,a,b,y\nold,1,1,1\n" + log(lambda t, n: f"{t},{n},1,{n}.5"), "--skip 2"),
    "column": (log(lambda t, n: f"{t},{n},1,{n}.5", "t,speed,b,y"), "--column a=speed"),
    "encoding": (
        log(lambda t, n: f"{t},{n},1,{n}.5", "t,ток,b,y"),
        "--column a=ток --encoding cp1251",
    ),
    "long": (
        log(lambda t, n: f"{t},a,{n}\n" + f"{t},b,1\n" * (n % 9 == 0) + f"{t},y,{n}.5", "t,k,v"),
        "--long k,v --hold 2min",
    ),
}


@pytest.mark.parametrize(("text", "flags"), CASES.values(), ids=CASES)
def test_a_device_of_the_fleet_reads_a_log_as_the_replay_did(tmp_path, monkeypatch, text, flags):
    (path := tmp_path / "bus.csv").write_text(text, "cp1251")
    loaded, load = [], replaying.load_logs
    monkeypatch.setattr(replaying, "load_logs", lambda *a: loaded.append(load(*a)) or loaded[0])
    replay(tmp_path / "run", path, *f"{NAMED} --history off {flags}".split(), *QUICK)
    data = load_config(tmp_path / "run/fleet.toml").data
    with path.open("rb") as live:  # as it comes, with no option of the device's own
        rows = list(read_table(live, ReadOptions(), Columns.of(data)))
    assert not [row.problem for row in rows if row.problem]
    replayed = loaded[0].streams["bus"]
    np.testing.assert_array_equal([Encoder(data).readings(r.values) for r in rows], replayed.x)
    np.testing.assert_array_equal([row.values["t"] for row in rows], replayed.time)


def test_every_reading_option_has_a_place_in_the_spec():
    assert ReadOptions.model_fields.keys() - {"missing", "inherit"} <= set(
        DataSpec(**DATA).reading.model_dump()
    )


def test_an_agent_started_from_the_run_folder_knows_the_code(tmp_path):
    (path := tmp_path / "bus.csv").write_text(CASES["missing"][0])
    replay(tmp_path / "run", path, *NAMED.split(), "--missing", "65535", *QUICK)
    config = agent_toml(tmp_path, {"kind": "file", "path": "bus.csv", "missing": [1]}, spec=None)
    config.write_text('spec = "run/fleet.toml"\n' + config.read_text().replace("plant", "replay"))
    assert asyncio.run(run_to_end(config)).status()["imputed"] == 15 + 61


def test_the_python_api_and_messages_honour_the_codes(tmp_path):
    spec = SPEC | {"data": DATA | {"missing": [65535, "ERR"]}}
    with Device(agent_toml(tmp_path, spec=spec)) as device:
        for code in (65535, 65535.0, "65535", "err"):
            assert device.label(device.answer({"a": code, "b": 1}).id, code) == "unusable"
            device.learn_one({"a": 1, "b": 1}, code)
        assert device.status()["imputed"] == 4

        def read(pipeline):
            gateway = Gateway(MessageInput(kind="http"), pipeline, scattered=False)
            return [values for values, _ in gateway.read(json.dumps({"a": 65535, "b": 2}).encode())]

        assert device._on_pipeline(read) == [{"a": None, "b": 2}]
    assert not any(row["label"] for row in logged(tmp_path))


def test_a_device_may_read_otherwise_than_its_fleet(tmp_path):
    (path := tmp_path / "in.csv").write_text("a;b;y\n1.500;9;1\n")
    columns = Columns.of(DataSpec(**DATA, missing=[9], reading={"decimal": ","}))
    for own, a in (({}, 1500), ({"decimal": "."}, 1.5), ({"inherit": False}, 1.5)):
        (row,) = read_table(path, ReadOptions(**own), columns)
        assert row.values == {"a": a, "b": None, "y": 1}


def test_the_codes_change_no_fingerprint_and_no_spec_that_has_none():
    plain, coded = DataSpec(**DATA), DataSpec(**DATA, missing=[1], reading={"skip": 1})
    assert migration.fingerprint(coded) == migration.fingerprint(plain)
    assert coded.model_dump().keys() - plain.model_dump().keys() == {"missing", "reading"}


async def test_a_running_fleet_takes_up_a_code_and_keeps_its_model(tmp_path, broker, processes):
    serve = processes.serve(fleet_toml(tmp_path, broker.url))
    (path := tmp_path / "in.csv").write_text("a,b,label\n" + "65535,1,no\n" * 3)
    config = agent_toml(tmp_path, {"kind": "follow", "path": "in.csv"}, broker=broker.url)
    async with running(config) as agent:
        await agent.has(3)
        await agent.until(lambda: agent.pipeline.agent.outbox.welcomed)
        assert await asyncio.to_thread(serve.stop) == 0
        processes.serve(fleet_toml(tmp_path, broker.url, data=SPEC["data"] | {"missing": [65535]}))
        await agent.until(lambda: agent.pipeline.data.missing)
        append(path, "65535,1,no\n" * 2)
        await agent.has(5)
        assert agent.pipeline.status()["imputed"] == 2
