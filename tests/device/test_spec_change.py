"""The spec on the broker changes under a running agent."""

import json
import logging
import subprocess
from asyncio import to_thread

import aiomqtt
import pytest

from driftbus_agent.features.model_input import InputBuilder
from driftbus_agent.storage.spec_file import read_spec
from driftbus_shared import codec
from driftbus_shared.messages import Spec
from driftbus_shared.spec import FleetSpec
from tests.device.kit import (
    DATA,
    HEADER,
    SPEC,
    accuracy,
    agent_toml,
    append,
    logged,
    rows,
    running,
    samples,
)
from tests.processes import wait_until

FOLLOW = {"kind": "follow", "path": "in.csv"}


@pytest.fixture
async def announce(broker, caplog):
    caplog.set_level(logging.INFO)
    async with aiomqtt.Client(broker.host, broker.port) as client:

        async def publish(**changes):
            spec = FleetSpec(**SPEC | changes)
            payload = codec.encode(Spec(epoch=1, spec=spec))
            await client.publish("driftbus/plant/spec", payload, qos=1, retain=True)
            return spec

        yield publish


async def test_the_model_is_kept_while_it_fits(tmp_path, broker, announce, caplog):
    source, cache = tmp_path / "in.csv", tmp_path / "d1.state" / "spec.json"
    source.write_text(HEADER + rows(800))
    await announce()
    async with running(agent_toml(tmp_path, FOLLOW, broker=broker.url, spec=None)) as agent:
        await agent.has(800)
        kept = await announce(training={"learning_rate": 0.005})
        await agent.until(lambda: agent.pipeline.agent.spec == kept)
        await announce(policy={"name": "not-installed"})
        await agent.until(lambda: "keeps the old one: unknown policy" in caplog.text)
        append(source, rows(30, seed=1))
        await agent.has(830)
        await agent.until(lambda: read_spec(cache) == kept)

        other = await announce(data=DATA | {"features": ["b"], "classes": ["no", "never"]})
        await agent.until(lambda: agent.pipeline.agent.spec == other)
        append(source, "not read any more,1,no\n" * 7)
        await agent.has(7)
    assert read_spec(cache) == other and len(logged(tmp_path)) == 7
    (tmp_path / "d1.log.csv.1").rename(tmp_path / "old.log.csv")
    old = logged(tmp_path, "old")
    assert len(old) == 830 and accuracy(old[:30]) < 0.9 <= accuracy(old[800:])


@pytest.mark.parametrize("stale", [SPEC, SPEC | {"policy": {"name": "not-installed"}}])
async def test_a_stale_spec_that_cannot_work_gives_way(tmp_path, broker, announce, stale):
    (tmp_path / "in.csv").write_text("speed,load,label\n" + rows(9))
    await announce(data=DATA | {"features": ["speed", "load"]})
    async with running(agent_toml(tmp_path, FOLLOW, broker=broker.url, spec=stale)) as agent:
        await agent.has(9)


async def test_standard_input_goes_on_under_its_old_header(tmp_path, broker, announce, processes):
    config = agent_toml(tmp_path, {"kind": "stdin"}, broker=broker.url)
    agent = processes.agent(config, stdin=subprocess.PIPE, bufsize=0)
    agent.popen.stdin.write(b"a,b,c,label\n1,2,3,no\n")
    await to_thread(wait_until, lambda: agent.lines)
    await announce(
        data=DATA | {"features": ["c"], "classes": ["no", "yes", "both"], "task": "multiclass"}
    )
    await to_thread(agent.wait_for, "starts afresh")
    agent.popen.stdin.write(b"x,x,4,both\nx,x,5,no\n")
    await to_thread(wait_until, lambda: len(agent.lines) == 3)
    assert agent.stop() == 0 and "imputed" not in agent.log
    assert len(json.loads(agent.lines[-1])["probabilities"]) == 3
    assert [row["label"] for row in logged(tmp_path)] == ["both", "no"]


async def test_a_device_is_behind_until_its_log_has_the_new_column(
    tmp_path, broker, announce, caplog
):
    source = tmp_path / "in.csv"
    source.write_text(HEADER + rows(800))
    await announce()
    config = agent_toml(tmp_path, FOLLOW, broker=broker.url)
    for count in (800, 830):  # A restart changes nothing.
        async with running(config) as agent:
            await agent.has(count)
            wider = await announce(data=DATA | {"features": ["a", "b", "c"]})
            await agent.until(lambda: "keeps the old one: " in caplog.text and "'c'" in caplog.text)
            append(source, rows(30, seed=count))
            await agent.has(count + 30)
        caplog.clear()
    async with running(config) as agent:
        await agent.until(lambda: "keeps the old one" in caplog.text)
        source.rename(tmp_path / "in.csv.1")
        source.write_text("c," + HEADER)
        await agent.until(lambda: agent.pipeline.agent.spec == wider)
        append(source, "".join(f"1013,{row}\n" for row in rows(30, seed=2).split()))
        await agent.has(890)
    assert "adding the inputs 'c'" in caplog.text and accuracy(logged(tmp_path)[800:]) >= 0.9


@pytest.mark.parametrize("stored", [0, 1000])
@pytest.mark.parametrize(
    ("policy", "changes"),
    [
        ("guarded", {"data": DATA | {"features": ["a", "c", "b"], "optional": ["c"]}}),
        ("guarded", {"data": DATA | {"task": "multiclass", "classes": ["no", "both", "yes"]}}),
        ("retrain", {"data": DATA | {"task": "multiclass", "classes": ["no", "both", "yes"]}}),
        ("guarded", {"policy": {"name": "retrain"}}),
        ("retrain", {"policy": {"name": "guarded"}}),
    ],
)
async def test_samples_that_wait_are_labelled_and_teach_the_model_under_the_new_spec(
    tmp_path, broker, announce, policy, changes, stored
):
    source, points = tmp_path / "in.csv", list(samples(500))
    source.write_text(
        "id," + HEADER + "".join(f"{n},{p[0]},{p[1]},\n" for n, p in enumerate(points))
    )
    first = {"policy": {"name": policy}}
    await announce(**first)
    config = agent_toml(tmp_path, FOLLOW, broker=broker.url, spec=None, labels={"stored": stored})
    async with running(config) as agent:
        await agent.has(500)
        new = await announce(**first | changes)
        await agent.until(lambda: agent.pipeline.agent.spec == new)
        append(source, "".join(f"{n},,,{y}\n" for n, (_, _, y) in enumerate(points)))
        append(source, "".join(f",{row}\n" for row in rows(50, seed=1).split()))
        await agent.has(550)
        assert agent.pipeline.late == {"learned": 500}
    assert accuracy(logged(tmp_path)[-50:]) >= 0.85


def test_history_follows_its_columns_and_its_means():
    def data(features, means):
        return FleetSpec(**SPEC | {"data": DATA | {"features": features, "history": means}}).data

    old, new = data(["a", "b"], {"means": [4, 32]}), data(["c", "b", "a"], {"means": [32, 64]})
    builder = InputBuilder(old)
    for n, (a, b, _) in enumerate(samples(100)):
        builder.build([a, b], n)
    after = InputBuilder(new, state=builder.state()).build([3.0, 2.0, 1.0], 100)
    after = dict(zip(new.layout, after, strict=True))
    before = dict(zip(old.layout, builder.build([1.0, 2.0], 100), strict=True))
    kept = before.keys() & after.keys()
    assert len(kept) == 6 and all(before[one] == after[one] != 0 for one in kept)
