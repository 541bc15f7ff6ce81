"""A device whose fleet has no target, and one that gains or loses it."""

import json
import re

import pytest

from driftbus_agent import Device
from driftbus_shared.config import parse
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec
from tests.device.kit import (
    DATA,
    HEADER,
    SPEC,
    agent_toml,
    append,
    fleet_toml,
    logged,
    rows,
    run_to_end,
    running,
    samples,
)

FEATURES = {"features": ["a", "b"]}
MONITORING = SPEC | {"data": FEATURES}
WITHOUT_A = "".join(f",{b},{label}\n" for _, b, label in samples(400, seed=1))


def open_findings(pipeline):
    return [(s.kind, s.column) for s in pipeline.agent.monitor.journal.open]


@pytest.mark.parametrize(
    ("tables", "error"),
    [
        ({"data": FEATURES | {"task": "regression"}}, "task needs a target"),
        ({"data": FEATURES | {"classes": ["x", "y"]}}, "classes needs a target"),
        ({"data": FEATURES | {"horizon": 3}}, "horizon needs a target"),
        ({"data": FEATURES | {"history": {}}}, "history needs a target"),
        ({"data": FEATURES | {"target": "y"}}, "a target needs a task"),
        ({"data": {"features": []}}, "at least one column"),
        ({"model": {"hidden": [8]}}, "[model] needs data.target"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(tables, error):
    with pytest.raises(UserError, match=re.escape(error)):
        parse(MONITORING | tables, FleetSpec, "fleet.toml")


def test_the_python_api_takes_samples_and_refuses_to_predict_or_learn(tmp_path, caplog):
    config = agent_toml(tmp_path, spec=MONITORING, learner={"name": "torch", "module": "no:such"})
    x = {"a": 1.0, "b": 2.0}
    with Device(config) as device:
        answer = device.answer(x, id="first")
        assert (answer.id, answer.prediction, answer.cluster) == ("first", None, None)
        for call in (
            lambda: device.predict_one(x),
            lambda: device.predict_proba_one(x),
            lambda: device.learn_one(x, 1),
            lambda: device.label("first", 1),
        ):
            with pytest.raises(UserError, match=r"no data\.target"):
                call()
        assert device.status()["rows"] == 1
    assert "output.log is not written" in caplog.text and not logged(tmp_path)


async def test_findings_outlast_a_target_that_is_added_and_removed_between_runs(tmp_path):
    (readings := tmp_path / "d1.csv").write_text(HEADER + rows(600) + WITHOUT_A)
    source, answers = {"kind": "file", "path": readings.name}, tmp_path / "answers.jsonl"
    config = agent_toml(tmp_path, source, spec=MONITORING, output={"answers": answers.name})
    first = await run_to_end(config)
    assert open_findings(first) == [("missing", "a")] and not list(first.waiting)
    given = [json.loads(line)["prediction"] for line in answers.read_text().splitlines()]
    assert given == [None] * 1000

    for count, spec in enumerate((SPEC, MONITORING), 1):
        append(readings, ",1.5,yes\n")
        later = await run_to_end(agent_toml(tmp_path, source, spec=spec))
        assert (later.agent.rows, bool(later.agent.task)) == (1000 + count, spec is SPEC)
        assert open_findings(later) == [("missing", "a")]


async def test_a_running_device_follows_as_its_fleet_gains_and_loses_a_target(
    tmp_path, broker, processes
):
    def serve(data):
        return processes.serve(
            fleet_toml(tmp_path, broker.url, data=data, policy={"name": "local"})
        )

    (readings := tmp_path / "d1.csv").write_text(HEADER + rows(600) + WITHOUT_A)
    source, server = {"kind": "follow", "path": readings.name}, serve(FEATURES)
    async with running(agent_toml(tmp_path, source, broker=broker.url, spec=None)) as device:
        await device.has(1000)
        for count, data in enumerate((DATA, FEATURES), 1):
            assert server.stop() == 0
            server = serve(data)
            await device.until(lambda d=data: bool(device.pipeline.agent.task) == (d is DATA))
            append(readings, ",1.5,yes\n")
            await device.has(1000 + count)
            assert ("missing", "a") in open_findings(device.pipeline)
    assert [row["index"] for row in logged(tmp_path)] == ["1000"]
