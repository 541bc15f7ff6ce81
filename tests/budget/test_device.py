"""A running agent: its noise is on the disk before it may leave, and it holds to its demands."""

import asyncio
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_agent.cli import main
from driftbus_agent.config import load_config
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime import checkpointer
from driftbus_agent.runtime.checkpointer import Checkpointer
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.noised_sum import SUBJECT
from driftbus_shared.spec import FleetSpec
from driftbus_shared.topics import Topics
from tests.device.kit import (
    DATA,
    HEADER,
    SPEC,
    agent_toml,
    append,
    fleet_toml,
    rows,
    running,
    samples,
)
from tests.faults.live import LiveFleet
from tests.links import Peer, until
from tests.links import running as listening
from tests.processes import free_port

RANGES = {"a": [100, 300], "b": [-5, 5]}
BUDGET = {
    "data": DATA | {"ranges": RANGES},
    "policy": {"name": "guarded"},
    "privacy": {"epsilon": 8},
}
FOLLOW = {"kind": "follow", "path": "log.csv"}
OFTEN = {"interval": 0.05, "daily_mib": 1e6}


def opened(folder, spec=SPEC | BUDGET, **tables):
    spec = FleetSpec(**spec)
    (folder / "d1.state").mkdir(exist_ok=True)
    keeper = Checkpointer(load_config(agent_toml(folder, broker="mqtt://127.0.0.1:1", **tables)))
    return keeper, keeper.open_pipeline(spec, load_backend("numpy", spec))


def feed(pipeline, count):
    for a, b, label in samples(count):
        pipeline.take({"a": a, "b": b, "label": label})


def part(pipeline):
    noised = pipeline.agent.noised
    addend = noised.numbers(SUBJECT, noised.sum.recipe)
    return addend and addend.numbers.tolist()


@pytest.mark.parametrize("failing", [None, "checkpoint", "budget"])
def test_noise_leaves_only_once_it_is_on_the_disk(tmp_path, monkeypatch, failing):
    def write(path, content, real=checkpointer.write_atomically):
        if path.name == failing:
            raise OSError(28, "No space left on device")
        real(path, content)

    monkeypatch.setattr(checkpointer, "write_atomically", write)
    keeper, pipeline = opened(tmp_path)
    feed(pipeline, 40)
    assert pipeline.agent.noised.state().draws == 1 and part(pipeline) is None
    keeper.close(pipeline)
    assert (part(pipeline) is None) == bool(failing)


def test_a_label_that_is_out_of_range_counts_once_also_for_a_sample_on_the_disk(tmp_path):
    data = {
        "features": ["a", "b"],
        "target": "y",
        "task": "regression",
        "ranges": RANGES | {"y": [0, 1]},
    }
    keeper, pipeline = opened(tmp_path, SPEC | BUDGET | {"data": data}, labels={"pending": 1})
    for id in "pqr":
        pipeline.take({"id": id, "a": 150.0, "b": 1.0})
    assert [pipeline.label("p", y) for y in (7.0, 0.5)] == ["unusable", "duplicate"]
    assert pipeline.agent.noised.state().open.labels == 1
    keeper.close(pipeline)


async def test_a_reading_that_the_input_holds_for_later_samples_counts_once(tmp_path, broker):
    async def counted(slow):
        readings = [("b", slow), *[("a", 150), ("label", "yes")] * 5]
        lines = (
            f"{max(at - 1, 0) // 2},{name},{cell}\n" for at, (name, cell) in enumerate(readings)
        )
        (folder := tmp_path / str(slow)).mkdir()
        (folder / "log.csv").write_text("t,name,value\n" + "".join(lines))
        spec = SPEC | BUDGET | {"data": BUDGET["data"] | {"time": "t"}}
        source = FOLLOW | {"long": ["name", "value"], "time_format": "s"}
        async with running(agent_toml(folder, source, broker=broker.url, spec=spec)) as agent:
            await agent.until(lambda: agent.pipeline.agent.rows >= 4)
            assert agent.pipeline.agent.monitor._newest == [150, slow]
        noised = agent.pipeline.agent.noised
        own = noised.sum.contribution(np.array([150, slow]), 1)
        return np.frombuffer(noised.state().open.numbers, "<i8") - own

    assert (await counted(-4)).tolist() == (await counted(4)).tolist()


def test_the_marks_outlast_a_spec_without_a_budget_and_one_that_does_not_fit(tmp_path):
    keeper, pipeline = opened(tmp_path)
    feed(pipeline, 40)
    for changes in {"privacy": {}}, {"data": BUDGET["data"] | {"target": "other"}}:
        spec = FleetSpec(**SPEC | BUDGET | changes)
        keeper.change_spec(pipeline, spec, load_backend("numpy", spec))
    state = pipeline.agent.noised.state()
    assert (state.draws, state.noised.labels, state.open.labels) == (1, 0, 0)
    keeper.close(pipeline)


@pytest.mark.parametrize("loss", ["deleted", "damaged", "older"])
async def test_no_row_is_noised_again_after_the_checkpoint_is_lost(tmp_path, broker, loss):
    log, checkpoint = tmp_path / "log.csv", tmp_path / "d1.state/checkpoint"
    config = agent_toml(tmp_path, FOLLOW, broker=broker.url, spec=SPEC | BUDGET, checkpoint=OFTEN)
    log.write_text(HEADER + rows(20))
    async with running(config) as agent:
        await agent.has(20)
    shutil.copy(checkpoint, tmp_path / "older")
    append(log, rows(50, seed=1))
    async with running(config) as agent:
        await agent.has(70)
    sent = part(agent.pipeline)

    checkpoint.unlink()
    if loss != "deleted":
        checkpoint.write_bytes(
            (tmp_path / "older").read_bytes()[: 99 if loss == "damaged" else None]
        )
    append(log, rows(5, seed=2))
    async with running(config) as agent:
        await agent.has(75)
        assert await agent.until(lambda: part(agent.pipeline)) == sent
        state = agent.pipeline.agent.noised.state()
        assert (state.noised.labels, state.open.labels) == (60, 15)


async def test_a_device_shares_only_while_the_fleet_offers_what_it_demands(
    tmp_path, broker, processes, caplog
):
    log, recorder = tmp_path / "log.csv", Peer(broker.url, "recorder", ["#"])
    log.write_text(HEADER + rows(130))
    tables = {"checkpoint": OFTEN, "privacy": {"epsilon": 8}}
    config = agent_toml(tmp_path, FOLLOW, broker=broker.url, spec=None, **tables)

    fleet, port = LiveFleet(tmp_path, broker, processes), free_port()

    def serve(**changes):
        rounds = {"rounds": SPEC["rounds"] | {"deadline": 0.5}}
        fleet_toml(tmp_path, broker.url, **BUDGET | rounds | changes, web={"port": port})
        return fleet.serve()

    def sent():
        own = (one for one in recorder.heard if "/up/d1/" in one.topic and one.payload)
        return [codec.decode(p.payload, codec.kind_on(Topics("plant"), p.topic)) for p in own]

    async with listening(recorder), running(config) as agent:
        coordinator = await asyncio.to_thread(serve)
        await agent.until(lambda: agent.pipeline.agent.membership.cache.shared)
        assert "withholding" not in agent.pipeline.status()

        await asyncio.to_thread(coordinator.stop)
        await asyncio.to_thread(serve, privacy={})
        await agent.until(lambda: agent.pipeline.agent.withholding)
        append(log, rows(300, seed=1))
        await agent.has(430)
        boot = agent.pipeline.agent.outbox.boot

        def since():
            return [message for message in sent() if message.boot == boot]

        heard = len(since())
        await until(lambda: len(since()) >= heard + 3)
        assert {type(message) for message in since()} == {m.Hello, m.Heartbeat}
        assert all(one.withholding and not getattr(one, "rows", 0) for one in since())
        assert "the fleet has no budget" in agent.pipeline.status()["withholding"]
        assert "this device shares nothing" in caplog.text
        assert "1 withholding" in await asyncio.to_thread(fleet.command, "status")
        doctor = await asyncio.to_thread(
            CliRunner().invoke, main, ["doctor", "--config", str(config)]
        )
        assert doctor.exit_code == 2 and "this device shares nothing" in doctor.output
