"""Angles as features and as the target: learned, predicted and scored around the circle."""

import dataclasses
import json
import zlib

import numpy as np
import pytest

from driftbus_agent import Device
from driftbus_agent.core.recent_loss import RecentLoss
from driftbus_agent.features.model_input import InputBuilder
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.serving.prediction_conversion import PredictionConversion
from driftbus_coordinator.export.model_file import read_model, write_model
from driftbus_lab.compare.rivals import RIVALS, names
from driftbus_lab.fleet import run_fleet
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.run_folder.loading import load_run
from driftbus_lab.run_folder.real_fleet import score_logs
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared import angles, migration, scaling
from driftbus_shared.errors import UserError
from driftbus_shared.model import Model
from driftbus_shared.outputs import answers
from driftbus_shared.spec import FleetSpec
from tests.device.kit import SPEC, agent_toml
from tests.kinds import inputs


def spec_of(features, kinds, policy="guarded", **data):
    data = {"features": features, "target": "y", "task": "regression", "kinds": kinds, **data}
    return FleetSpec.model_validate({"fleet": "f", "data": data, "policy": {"name": policy}})


def off(a, b):
    """Written apart from the product's own arithmetic."""
    return np.degrees(np.abs(np.angle(np.exp(1j * np.radians(np.subtract(a, b))))))


def wind(seed, rows=900, turn=0.0):
    """Its east and north components, and a direction that turns round several times. The labels'
    noise alone gives an error of 2.4."""
    rng = np.random.default_rng(seed)
    direction = turn + np.cumsum(rng.normal(2, 6, rows))
    x = angles.points(direction) * rng.uniform(4, 12, (rows, 1))
    return Stream(x, (direction + rng.normal(0, 3, rows)) % 360)


def play(spec, streams, **plan):
    return run_fleet(Plan(spec, streams, learner="numpy", **plan), "memory")


def later_error(trace):
    half = len(trace.label) // 2
    return off(trace.prediction, trace.label)[half:].mean()


WIND = ["east", "north"], {"y": "angle"}


def test_the_arithmetic_holds_at_north():
    assert angles.wrapped(-1e-20) == angles.wrapped(360.0) == 0
    assert angles.difference(1, 359) == 2 and angles.difference(359, 721) == -2
    assert np.ptp(angles.unwrapped(np.array([358.0, 2.0, -1.0]))) == pytest.approx(4)


def test_a_spec_without_kinds_keeps_its_fingerprint():
    layout = [["value", "a", ""], ["change", "a", ""], ["from mean", "a", "4"]]
    expected = zlib.crc32(json.dumps([layout, "y", "regression", [], None]).encode())
    for kinds in ({}, {"a": "setting", "y": "setting"}):
        assert migration.fingerprint(spec_of(["a"], kinds, history={"means": [4]}).data) == expected


def built(readings, **data):
    data = spec_of(["a", "b"], {"a": "angle"}, history={"means": [4]}, **data).data
    builder = InputBuilder(data)
    rows = np.array([builder.build([one, 7.0], None) for one in readings])
    assert rows.shape[1] == data.inputs
    return dict(zip(map(str, data.layout), rows.T, strict=True))


def test_a_feature_and_its_history_pass_through_north_in_any_convention():
    x = built([354.0, 356.0, 358.0, 360.0, 2.0, 4.0])
    other = built([-6.0, -4.0, -2.0, 0.0, 362.0, 4.0])
    assert all((x[name] == other[name]).all() for name in x) and (x["b"] == 7).all()
    assert x["sin(a)"] == pytest.approx(np.sin(np.radians(np.arange(-6, 6, 2))))
    assert x["turn(a)"] == pytest.approx([0, 2, 2, 2, 2, 2])
    assert x["turn from mean(a, 4)"] == pytest.approx([0, 0, 0, 4, 5.5, 6.625])


@pytest.mark.parametrize("bad", [np.nan, 999.0])
def test_the_stand_in_for_a_vane_that_points_north_points_north(bad):
    x = built([358.0, 2.0] * 20 + [bad] * 3, ranges={"a": [0, 360]})
    assert off(np.degrees(np.arctan2(x["sin(a)"], x["cos(a)"]))[-3:], 0).max() < 2


def test_a_vane_that_turns_to_the_north_is_predicted_from_the_nacelle(tmp_path):
    path = inputs.write("angle_wraps.csv", tmp_path)
    replayed = inputs.replay(path, "--target", "wind_dir", "--features", "nacelle")
    label, prediction = (
        np.array([float(row[name]) for row in replayed.predictions])
        for name in ("label", "prediction")
    )
    errors = off(prediction, label)
    assert errors[1600:].mean() < 6 and prediction.min() >= 0 and prediction.max() < 360
    assert not [event for event in replayed.events if event["type"] == "drift"]
    summary = json.loads((replayed.folder / "summary.json").read_text())
    run = load_run(replayed.folder, print)
    assert summary["mae"] == run.scores.mae == pytest.approx(errors.mean())
    (trace,) = run.record.traces.values()
    assert 0.85 < (errors <= trace.width)[1600:].mean() < 0.95


@pytest.mark.parametrize("policy", ["local", "global", "retrain"])
def test_each_plain_policy_learns_the_whole_circle(policy):
    trace = play(spec_of(*WIND, policy), {"d": wind(0, 1500)}).traces["d"]
    assert later_error(trace) < 8 and 0 <= trace.prediction.min() <= trace.prediction.max() < 360


def test_a_fleet_learns_the_whole_circle_from_late_labels_and_lends_it(tmp_path):
    spec, streams = spec_of(*WIND), {f"d{n}": wind(n, turn=90 * n) for n in range(4)}
    record = play(spec, streams, label_delay=30, unlabelled=frozenset({"d3"}))
    assert max(map(later_error, record.traces.values())) < 5
    assert len(record.clusters) == 1
    x, y, _ = wind(9)
    network, shared = record.versions[-1].model, record.shared[record.clusters[0]]
    own = load_backend("numpy", spec).panel([network]).predict_many(x)[0]
    for outputs in own, shared.predict(x):
        assert off(answers("regression", outputs), y).mean() < 4

    write_model(path := tmp_path / "model.safetensors", spec, network, shared=shared)
    assert read_model(path, spec).scaling == network.scaling
    with pytest.raises(UserError, match=r"data\.kinds"):
        read_model(path, spec_of(WIND[0], {}))
    runtime = pytest.importorskip("onnxruntime")
    from driftbus_coordinator.export.onnx_file import write_onnx

    for model, outputs in (network, own), (shared, shared.predict(x)):
        write_onnx(tmp_path / "model.onnx", spec, model)
        (given,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
        assert off(given, answers("regression", outputs)).max() < 0.01
        assert given.min() >= 0 and given.max() < 360


def test_a_change_of_concept_is_a_drift():
    x, y, _ = wind(0, 1700)
    y[1500:] = -y[1500:] % 360
    events = play(spec_of(*WIND), {"d": Stream(x, y)}).events
    drifts = [event["index"] for event in events if event["type"] == "drift"]
    assert len(drifts) == 1 and 1500 < drifts[0] < 1600


def test_a_forecast_has_the_present_angle_as_an_input():
    y = np.arange(900) * 5.0 % 360
    spec = spec_of([], {"y": "angle"}, horizon=10)
    trace = play(spec, {"d": Stream(np.empty((900, 0)), y)}).traces["d"]
    assert off(trace.prediction, y + 50)[450:].mean() < 2


@pytest.mark.parametrize("learner", ["numba", "torch"])
def test_every_learner_takes_the_same_steps(learner):
    pytest.importorskip(learner)
    spec, (x, y, _), outputs = spec_of(*WIND), wind(0, 160), []
    for backend in (load_backend(name, spec) for name in ("numpy", learner)):
        weights = backend.initial_weights(np.random.default_rng(0))
        one = backend.learner(Model(weights=weights, scaling=scaling.starting_scaling(spec)))
        for rows in np.split(np.arange(160), 20):
            one.step(x[rows], y[rows])
        outputs.append(one.predict(x[0]))
    assert outputs[0].shape == (2,) and outputs[1] == pytest.approx(outputs[0], abs=1e-6)


@pytest.mark.parametrize("target", ["angle", "number"])
def test_turning_all_angles_changes_the_error_by_at_most_a_tenth(target):
    rng, errors = np.random.default_rng(5), []
    heading = 40 * np.sin(np.arange(900) / 37) + rng.normal(0, 10, 900)
    noise = rng.normal(0, 3, 900)
    kinds = {"a": "angle"} | ({"y": "angle"} if target == "angle" else {})
    for turn in (0, *rng.uniform(0, 360, 3)):
        x = (heading + turn)[:, None] % 360
        y = (1.5 * heading + noise + turn) % 360 if target == "angle" else heading + noise
        trace = play(spec_of(["a"], kinds, history={}), {"d": Stream(x, y)}).traces["d"]
        errors.append(mean_error([trace], "regression", 100))
    assert max(errors) <= 1.1 * min(errors) and max(errors) < 4


def test_repeating_the_last_label_is_scored_around_the_circle():
    recent = RecentLoss("regression", circular=True)
    blocks = [recent.add(1.0, *pair) for pair in [(359.0, 1.0), (1.0, 359.0)] * 15]
    assert blocks[-1].baseline == 2


@pytest.mark.parametrize("name", [names.CENTRAL, names.LEAST_SQUARES, names.FOREST])
def test_the_rivals_learn_around_the_circle_too(name):
    """Labels are too late to repeat, and lie on both sides of north."""
    rng = np.random.default_rng(0)
    heading = rng.uniform(-40, 40, 300)
    stream = Stream(heading[:, None] % 360, (heading + rng.normal(0, 3, 300)) % 360)
    plan = Plan(spec_of(["a"], {"a": "angle", "y": "angle"}), {"d": stream}, label_delay=5)
    trace = RIVALS[name].predict(plan)["d"]
    assert mean_error([trace], "regression", 150) == pytest.approx(later_error(trace))
    assert later_error(trace) < 15


def test_a_device_answers_with_an_angle_and_its_interval(tmp_path):
    data = {"features": ["a"], "target": "y", "task": "regression", "kinds": BOTH}
    with Device(agent_toml(tmp_path, spec=SPEC | {"data": data})) as device:
        for n, heading in enumerate(np.random.default_rng(0).uniform(-30, 30, 200).tolist()):
            device.label(device.answer({"a": heading}).id, heading + n % 5 - 2)
        answer = device.answer({"a": 360})
    assert 0 <= answer.prediction < 360 and off(answer.prediction, 0) < 2
    assert answer.lower < answer.prediction < answer.upper < answer.lower + 10


def test_an_agents_log_is_scored_around_the_circle(tmp_path):
    (path := tmp_path / "log.csv").write_text("device,index,label,prediction,cluster\nd,0,359,1,\n")
    assert score_logs("log", [path], None, print, task="angle").scores.mae == pytest.approx(2)


def migrate(fleet, spec):
    """As when the coordinator is started with `spec`, and each agent follows."""
    simulation = fleet.simulation
    conversion = PredictionConversion(simulation.plan.spec.data, "guarded", spec)
    simulation.coordinator.flush()
    simulation.plan = dataclasses.replace(simulation.plan, spec=spec)
    simulation.coordinator = simulation.new_coordinator()
    for name, player in simulation.players.items():
        checkpoint = player.agent.checkpoint()
        assert checkpoint.problem(spec) is None
        player.agent = simulation.new_agent(name, checkpoint)
    fleet.connect_all()
    return conversion


BOTH = {"a": "angle", "y": "angle"}


@pytest.mark.parametrize(("before", "after"), [({}, BOTH), (BOTH, {})])
def test_kinds_change_on_a_live_fleet(before, after):
    rng = np.random.default_rng(0)
    low, high = (0, 360) if after else (100, 200)
    headings = {f"d{n}": rng.uniform(low, high, 1100) for n in range(3)}
    streams = {
        name: Stream(one[:, None], (one + rng.normal(20, 3, 1100)) % 360)
        for name, one in headings.items()
    }
    old, new = (spec_of(["a"], kinds, history={}) for kinds in (before, after))
    fleet = MemoryFleet(Plan(old, streams, learner="numpy"))
    for _ in range(300):
        fleet.step()
    clusters = set(fleet.simulation.coordinator.core.fleet.state.clusters)
    assert "learning 'y' afresh" in migration.changes(old.data, new.data)
    migrate(fleet, new)
    assert fleet.simulation.coordinator.core.fleet.state.clusters[min(clusters)].loss is None
    record = fleet.run()
    errors = [off(t.prediction, t.label)[800:].mean() for t in record.traces.values()]
    assert max(errors) < 5 and set(record.clusters) == clusters
    assert record.shared[min(clusters)].fits(new.data)


def test_a_waiting_sample_keeps_an_angles_reading_and_loses_a_counters():
    stream = Stream(np.array([[90.0, 5.0, 1.0]] * 3), np.ones(3))
    old = spec_of(["a", "b", "c"], {}, history={"means": []})
    new = spec_of(["a", "b", "c"], {"a": "angle", "b": "counter"}, history={"means": []})
    fleet = MemoryFleet(Plan(old, {"d": stream}, learner="numpy"))
    made = fleet.simulation.players["d"].agent.observe([90.0, 5.0, 1.0])
    made = migrate(fleet, new).convert(made, [0.5] * new.data.inputs)
    assert made.x == pytest.approx([1, 0, 0.5, 1, 0, 0.5, 0]) and made.row.failed == ("b",)
    agent = fleet.simulation.players["d"].agent
    assert agent.checkpoint().task.inputs.past == {"a": (90.0,), "b": (), "c": (1.0,)}
    assert agent.learn(made, 1.0)


def test_a_counters_totals_do_not_scale_its_rate():
    old, new = (spec_of(["a"], k, history={}) for k in ({}, {"a": "counter", "y": "counter"}))
    assert not set(scaling.columns(old)) & set(scaling.columns(new))
    assert not migration.obstacles(old.data, new)
