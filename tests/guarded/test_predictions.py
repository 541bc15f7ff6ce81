"""What is served when labels are late, sparse, absent or wild."""

import json
from dataclasses import replace

import numpy as np
import pytest

from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.policies.guarded.prediction.first_labels import FirstLabels
from driftbus_agent.policies.guarded.prediction.held_inputs import HeldInputs, safer
from driftbus_lab.choices import choose
from driftbus_lab.compare.rivals import RIVALS
from driftbus_lab.fleet import run_fleet
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared import codec
from driftbus_shared.spec import FleetSpec
from tests.deploy.servers import driftbus
from tests.device.kit import agent_toml, fleet_toml
from tests.guarded.test_streams import REGRESSION, machine, wander

SPEC = FleetSpec(fleet="plant", data=REGRESSION)


def traces(*streams, spec=SPEC, **labels):
    plan = Plan(spec, {f"d{n}": Stream(*stream) for n, stream in enumerate(streams)}, **labels)
    return list(run_fleet(plan, "memory").traces.values())


def error(trace, start=0):
    return np.nanmean(abs(trace.label - trace.prediction)[start:])


def test_a_device_without_labels_is_uninformed_until_the_fleet_has_a_model():
    streams = {f"d{n}": Stream(*machine(n, 400)) for n in range(2)}
    fleet = MemoryFleet(Plan(SPEC, streams, unlabelled=frozenset(["d1"])))
    record = fleet.run()
    teacher, pupil = (np.flatnonzero(p.uninformed) for p in fleet.simulation.players.values())
    assert list(teacher) == [0] and 30 <= len(pupil) == pupil[-1] + 1 < 200

    alone = Plan(choose(SPEC, "local"), streams, unlabelled=frozenset(["d1"]))
    assert run_fleet(alone, "memory").uninformed == 1 + 400
    fleet = MemoryFleet(replace(alone, initial=record.versions[-1].model))
    restarted = fleet.simulation.new_agent("d1", fleet.simulation.players["d1"].agent.checkpoint())
    assert not restarted.observe(streams["d1"].x[0].tolist()).uninformed
    assert fleet.run().uninformed == 0


@pytest.mark.parametrize("delay", [0, 10, 1000])
def test_no_delay_makes_it_worse_than_one_model_and_intervals_hold(delay):
    streams = machine(0, 5000), machine(1, 5000)
    ours, plain = (
        traces(*streams, spec=s, label_delay=delay)[0] for s in (SPEC, choose(SPEC, "global"))
    )
    start = delay + 200
    assert error(ours, start) < (1.05 if delay else 0.4) * error(plain, start)
    assert 0.85 < np.mean(abs(ours.label - ours.prediction)[start:] <= ours.width[start:]) < 0.95


def test_a_dozen_labels_are_enough_for_a_smooth_relation():
    x, _ = machine(0, 500)
    (trace,) = traces((x, y := 0.2 * x[:, 0] + 0.005 * x[:, 1]), label_every=20)
    assert error(trace, 240) < 0.15 * y.std()


def test_a_shared_model_counts_as_far_as_it_suits_the_first_labels():
    x, _ = machine(0, 300)
    y = 3 * x[:, 0] + np.random.default_rng(0).normal(0, 0.05, 300)

    def corrected(shared):
        first = FirstLabels(SPEC)
        for row in x:
            first.see(row)
        first.correct(shared)
        for row, label in zip(x[:200:5], y[:200:5], strict=True):
            first.learn(row, label)
        given = [first.predict(row) + (first.share * shared(row) if shared else 0) for row in x]
        return first, np.mean(abs(np.ravel(given) - y)[:200])

    _, alone = corrected(None)
    first, missed = corrected(lambda x: 3 * x[..., :1])
    assert first.share > 0.9 and first.belief > 0.4 and missed < alone
    first, missed = corrected(lambda x: 3 * y.std() * np.sin(9 * x[..., 1:2]))
    assert first.share < 0.1 and first.belief < 0.01 and missed < 0.1 * y.std()


def test_a_network_keeps_its_answer_where_the_shared_model_bears_it_out():
    as_read, held = np.array([[7.0], [3.1]]), np.array([[1.0], [1.0]])
    assert safer(as_read, held, np.array([3.0])).tolist() == [[1.0], [3.1]]
    assert safer(as_read, held, None).tolist() == [[1.0], [1.0]]


@pytest.mark.parametrize("delay", [0, 20])
def test_an_input_is_held_only_while_the_labels_keep_missing_its_other_values(delay):
    """The inputs: a constant, one that is 1 on rows without a label, and one that starts late."""
    rows = [np.array([5.0, n % 4 == 1, n >= 380]) for n in range(400)]
    inputs = HeldInputs()
    for n, row in enumerate(rows):
        inputs.see(row)
        if n >= 2 * delay and n % 2 == 0:
            inputs.learn(rows[n - 2 * delay], delay)
    assert list(inputs.held(np.full(3, 9.0))) == [9, 0, 9]
    assert inputs.learn(rows[1], 0) and list(inputs.held(np.full(3, 9.0)))[:2] == [9, 9]


def test_a_device_without_labels_borrows_the_cluster_whose_inputs_are_like_its_own():
    def kind(seed, heavy):
        x, _ = machine(seed, 3000)
        return x + np.array([0, 3000 * heavy]), (-1 if heavy else 1) * 0.2 * x[:, 0]

    streams = [kind(seed, heavy) for seed, heavy in enumerate([0, 0, 1, 1, 0, 1])]
    for _, y in streams[2:4]:
        y[:600] = np.nan
    light, _, heavy, _, first, second = traces(*streams, unlabelled=frozenset(["d4", "d5"]))
    assert first.cluster[-1] == light.cluster[-1] != heavy.cluster[-1] == second.cluster[-1]
    assert max(error(first, 2500), error(second, 2500)) < 0.3


@pytest.mark.parametrize("at", [10, 1500])
def test_a_lone_wild_label_does_no_harm(at):
    x, y = machine(0, 2500)
    dirty = np.where(np.arange(2500) == at, 65535, y)
    (clean,), (hit,) = traces((x, y)), traces((x, dirty))
    assert error(hit, at + 1) < 1.15 * error(clean, at + 1)


def test_a_forecast_of_a_random_walk_is_no_better_than_persistence():
    data = {"features": [], "target": "y", "task": "regression", "horizon": 10, "history": {}}
    walks = {
        f"d{n}": Stream(np.empty((3000, 0)), np.random.default_rng(n).normal(size=3000).cumsum())
        for n in range(2)
    }
    plan = Plan(FleetSpec(fleet="plant", data=data), walks)
    ours, naive = run_fleet(plan, "memory").traces, RIVALS["persistence"].predict(plan)
    assert all(0.99 < error(ours[d], 100) / error(naive[d], 100) < 1.6 for d in walks)


def test_the_personal_layer_outlives_a_restart():
    x, _ = machine(0, 2100)
    y = 0.2 * x[:, 0] + 5 * wander(np.random.default_rng(1), 2100, 0.999)

    def error_after_restart(*, keeps_layer):
        fleet = MemoryFleet(Plan(SPEC, {"d": Stream(x, y)}))
        player = fleet.simulation.players["d"]
        while player.agent.rows < 2000:
            fleet.step()
        saved = codec.decode(codec.encode(player.agent.checkpoint()), Checkpoint)
        if not keeps_layer:
            del saved.task.personal["errors"]
        player.replace(fleet.simulation.new_agent("d", saved))
        fleet.connect("d")
        return abs(fleet.run().traces["d"].prediction - y)[2000:2020].mean()

    assert error_after_restart(keeps_layer=True) < error_after_restart(keeps_layer=False) / 4


@pytest.mark.parametrize("every", [1, 10])
def test_a_restarted_member_goes_on_with_the_models_that_did_best(every):
    streams = {}
    for n in range(3):
        x, noise = machine(n + 3, 2020)[0], np.random.default_rng(n).normal(0, 0.05, 2020)
        streams[f"d{n}"] = Stream(x, 0.2 * x[:, 0] + 0.005 * x[:, 1] + noise)

    def last_error(*, restart):
        fleet = MemoryFleet(Plan(SPEC, streams, label_every=every))
        for _ in range(2000):
            fleet.step()
        for name, player in fleet.simulation.players.items() if restart else ():
            saved = codec.decode(codec.encode(player.agent.checkpoint()), Checkpoint)
            player.replace(fleet.simulation.new_agent(name, saved))
            fleet.connect(name)
        traces = fleet.run().traces
        return np.mean([abs(traces[d].prediction - streams[d].y)[2000:] for d in streams])

    assert last_error(restart=True) < 1.1 * last_error(restart=False)


@pytest.mark.parametrize("devices", [1, 4])
def test_a_device_s_few_labels_outlive_its_restarts(devices):
    """Four labels a trip. Each device has its own level, which the fleet cannot teach it."""
    inputs = [machine(n, 140)[0] for n in range(devices)]
    streams = {f"d{n}": Stream(x, 0.2 * x[:, 0] + 5 * n) for n, x in enumerate(inputs)}
    plan = Plan(SPEC, streams, label_every=5)
    fleet = MemoryFleet(plan)
    while not (simulation := fleet.simulation).finished:
        for name, player in simulation.players.items() if simulation.steps % 20 == 0 else ():
            saved = codec.decode(codec.encode(player.agent.checkpoint()), Checkpoint)
            player.replace(simulation.new_agent(name, saved))
            fleet.connect(name)
        fleet.step()
    restarted, steady = (
        np.mean([error(trace, 50) for trace in record.traces.values()])
        for record in (simulation.close(), MemoryFleet(plan).run())
    )
    assert restarted < 1.3 * steady


def test_real_agents_without_labels_and_with_labels_1000_rows_late(tmp_path, mosquitto, processes):
    """Each fleet has a teacher with prompt labels. Under `guarded` a third device never has one."""
    rounds = {"samples": 100, "min_interval": 0.05, "retry": 0.3, "heartbeat": 0.5}
    x, y = machine(1, 3000)
    lines = [json.dumps({"id": n, "a": a, "b": b}) + "\n" for n, (a, b) in enumerate(x.tolist())]
    late = [
        line + (json.dumps({"id": n - 1000, "y": y[n - 1000]}) + "\n") * (n >= 1000)
        for n, line in enumerate(lines)
    ]

    def play(policy, **devices):
        (folder := tmp_path / policy).mkdir()
        spec = {"fleet": policy, "data": REGRESSION, "policy": {"name": policy}, "rounds": rounds}
        config = fleet_toml(folder, mosquitto.url, **spec)
        processes.serve(config)
        (folder / "rows.csv").write_text(
            "a,b,y\n" + "".join(f"{a},{b},{v}\n" for a, b, v in np.column_stack(machine(0, 3000)))
        )
        answers = {}
        for name, rows in {"teacher": None, **devices}.items():
            (folder / f"{name}.jsonl").write_text("".join(rows or ()))
            source = {"kind": "file", "path": f"{name}.jsonl" if rows else "rows.csv", "rate": 1000}
            toml = agent_toml(
                folder,
                source,
                device=name,
                broker=mosquitto.url,
                spec=None,
                fleet=policy,
                output={"answers": "-"},
            )
            agent = processes.agent(toml)
            assert agent.wait() == 0
            answers[name] = [json.loads(line) for line in agent.lines]
        return config, answers

    def miss(answers):
        return abs(np.array([answer["prediction"] for answer in answers]) - y).mean()

    config, ours = play("guarded", late=late, never=lines)
    assert miss(ours["late"]) <= 1.05 * miss(play("global", late=late)[1]["late"])

    last = ours["never"][-1]
    assert all(answer["borrowed"] for answer in ours["never"]) and last["lower"] < last["upper"]
    # It serves a blend of the cluster's network and, if there is one by now, its shared model.
    driftbus("export", last["cluster"], "--out", tmp_path / "models", "--config", config)
    files = (tmp_path / "models").glob("*.onnx")
    sessions = map(pytest.importorskip("onnxruntime").InferenceSession, files)
    exported = [one.run(None, {one.get_inputs()[0].name: x})[0].ravel() for one in sessions]
    served = np.array([answer["prediction"] for answer in ours["never"]])
    assert served == pytest.approx(served.clip(np.min(exported, 0), np.max(exported, 0)), abs=0.02)
