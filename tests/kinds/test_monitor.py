"""Counters, settings, angles and wild times, on a row's way to the monitor and the task."""

import math

import numpy as np
import pytest

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.features.counter import Count, Counter
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_agent.serving.settings import LabelSettings
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.sentences import Wording
from driftbus_shared.spec import FleetSpec
from tests.health.kit import START, findings, pump, run, summary
from tests.health.test_state import restart
from tests.kinds.inputs import replay, write

NAN = math.nan


def spec(features, target=None, policy="local", **data):
    task = {"target": target, "task": "regression"} if target else {}
    return FleetSpec(fleet="f", data={"features": features} | task | data, policy={"name": policy})


def stream(*columns, y=None, time=None):
    x = np.column_stack(columns)
    time = START + 60.0 * np.arange(len(x)) if time is None else time
    return Stream(x, np.full(len(x), NAN) if y is None else y, time)


def watch(kinds, time=None, **columns):
    """Monitor these columns on one device."""
    return run(stream(*columns.values(), time=time), spec_=spec([*columns], kinds=kinds, time="t"))


def opened(record):
    return [(e["kind"], e["column"]) for e in findings(record) if e["state"] == "open"]


def pipeline(spec_, before=None):
    saved = before and Checkpoint.model_validate(before.agent.checkpoint().model_dump())
    agent = Agent(spec_, "d", load_backend("numpy", spec_), boot=1, checkpoint=saved)
    return SamplePipeline(agent, LabelSettings())


def totals(rises, resets=(), width=math.inf, restart_at=0):
    total, read = 0.0, []
    for row, rise in enumerate(rises):
        total = restart_at * rise if row in resets else (total + rise) % width
        read.append(total)
    return np.array(read)


def vanes(seed, count=2000, wander=3.0, turns=2):
    rng = np.random.default_rng(seed)
    wind = 300 + turns * 360 * np.arange(count) / count + rng.normal(0, wander, count).cumsum()
    return (wind + rng.normal(0, 5, count)) % 360, (wind + 70 + rng.normal(0, 2, count)) % 360


VANES = {"vane": "angle", "nacelle": "angle"}


# Whole logs


@pytest.mark.parametrize(
    "name", ["healthy", "angle_control", "angle_wraps", "counter_daily", "clock_2038", "night"]
)
def test_a_healthy_log_has_no_finding(tmp_path, name):
    target = "panel_temp" if name == "night" else "power"
    assert findings(replay(write(name, tmp_path), "--target", target, "--history", "off")) == []


@pytest.mark.parametrize("name", ["coarse_offset", "fine_offset"])
def test_an_offset_is_found_on_its_column_however_that_is_rounded(tmp_path, name):
    (found,) = findings(replay(write(name, tmp_path), "--target", "power", "--history", "off"))
    assert (found["kind"], found["column"], found["since_index"]) == ("deviates", "temp", 1500)


def test_a_pause_that_keeps_its_timetable_is_told_only_the_first_time(tmp_path):
    told = findings(replay(write("weekdays", tmp_path), "--target", "power", "--history", "off"))
    assert {(e["kind"], e["index"]) for e in told} == {("input_stopped", 220)}


@pytest.mark.parametrize("days", [-400, -30, -1, 1, 30, 4000])
def test_a_few_wild_stamps_change_no_finding(days):
    a, b, *_ = pump(0, 900).T
    time = START + 60.0 * np.arange(900) + 30_000 * (np.arange(900) >= 700)
    time[[1, 200, 400, 401, 402]] += days * 86_400
    told = findings(watch({}, time, a=a, b=b))
    assert [(e["kind"], e["index"]) for e in told] == [("input_stopped", 700)] * 2


# Counters


def rates(*readings, timed=True):
    """Each reading is its hour and its total."""
    counter = Counter(timed)
    found = [counter.rate(Count(n, 3600.0 * h, total)) for n, (h, total) in enumerate(readings)]
    return [None if math.isnan(rate) else rate for rate in found]


def test_a_rate_is_right_or_unknown():
    assert rates((0, 10), (1, 15), (3, 25), (4, 0), (5, 5)) == [None, 5, 5, None, 5]
    assert rates((0, 10), (1, 15), (3, 25), timed=False) == [None, 5, 10]
    assert rates((0, 0), (2, 10), (1, 5), (3, 15), (3, 15)) == [None, 5, 5, 5, 5], "out of order"
    assert rates((0, 900), (1, 905), (2, 0), (3, 915), (4, 920)) == [None, 5, None, None, 5]
    assert rates((0, 0), (1, 5), (99, 7), (100, 12)) == [None, 5, None, 5], "a gap"
    assert rates((5, 0), (6, 5), (7, 10), (5.5, 15), (6.5, 20)) == [None, 5, 5, None, 5], "set back"
    assert set(rates(*((n, 1e6 + n / 10) for n in range(50)))) == {None, 0.1}


@pytest.mark.parametrize("seed", range(3))
def test_resets_and_rollovers_change_neither_findings_nor_error(seed):
    rng, (speed, current, flow, power) = np.random.default_rng(seed), pump(seed, 1500).T
    speed[1200:] += 3 * speed.std()
    resets = set(rng.choice(1500, 20).tolist())
    job = spec(["speed", "current", "volume"], "power", kinds={"volume": "counter"}, time="t")
    results = []
    for volume in (totals(flow), totals(flow, resets, (2**12, 10**4, 7777)[seed], seed % 2)):
        record = run(stream(speed, current, volume, y=power), spec_=job)
        trace = record.traces["d0"]
        results.append((opened(record), np.abs(trace.prediction - trace.label)[300:1200].mean()))
    assert results[0][0] == results[1][0] == [("deviates", "speed")]
    assert results[1][1] == pytest.approx(results[0][1], rel=0.1)


def test_slow_counters_and_one_that_rests_with_its_machine_are_healthy():
    speed, current, flow, _ = pump(0, 3000).T
    on = np.arange(3000) % 400 < 250
    counters = {"volume": flow * on, "slow": flow * on / 900, "rare": flow / 3e4, "minutes": on}
    counters = {name: np.floor(totals(rises)) for name, rises in counters.items()}
    kinds = dict.fromkeys(counters, "counter")
    plain = opened(watch({}, speed=speed * on, current=current * on, volume=flow * on))
    assert opened(watch(kinds, speed=speed * on, current=current * on, **counters)) == plain


def test_a_counter_that_stops_while_its_machine_works_is_stuck():
    speed, current, flow, _ = pump(0, 1500).T
    volume = totals(flow * (np.arange(1500) < 1000))
    record = watch({"volume": "counter"}, speed=speed, current=current, volume=volume)
    assert [column for _, column in opened(record)] == ["volume"]


@pytest.mark.parametrize("horizon", [None, 1])
def test_a_replay_scores_a_counter_as_its_rate(horizon):
    speed, _, _, power = pump(0, 600).T
    job = spec(["speed"], "energy", kinds={"energy": "counter"}, time="t", horizon=horizon)
    energy = totals(power / 60, {300})
    trace = run(stream(speed, y=energy), spec_=job, label_delay=5).traces["d0"]
    assert Wording.of(job.data).unit == "per hour"
    power[[0, 300]] = NAN
    np.testing.assert_allclose(trace.label[:599], power[horizon or 0 :][:599])
    assert np.nanmean(np.abs(trace.prediction - trace.label)[400:]) < 0.7 * np.nanstd(power)


def test_late_totals_are_learned_as_rates_across_a_restart():
    job = spec(["a"], "energy", kinds={"energy": "counter"})
    first = pipeline(job)
    served = [first.predict({"a": 1.0}, str(n))[1] for n in range(5)]
    outcomes = [first.label(str(n), total) for n, total in [(0, 10), (2, 20), (1, 14), (3, 27)]]
    assert outcomes == ["unusable", "learned", "learned", "learned"]
    assert first.label("4", 30) == "learned"
    assert [one.label for one in served] == [None, 4, 5, 7, 3]
    second = pipeline(job, first)
    _, one = second.predict({"a": 1.0}, "5")
    assert (second.label("5", 38), one.label) == ("learned", 8)


def test_a_device_forecasts_a_counters_rate():
    device = pipeline(spec([], "energy", kinds={"energy": "counter"}, horizon=1))
    served = [device.predict({"energy": total})[1] for total in (10.0, 12.0, 0.0, 3.0)]
    assert [one.label for one in served] == [2, None, 3, None]


def test_a_counters_range_is_that_of_its_total():
    device = pipeline(spec(["n"], "y", kinds={"n": "counter"}, ranges={"n": [100, 200]}))
    rows = [device.predict({"n": n})[1].prediction.x[0] for n in (101.0, 103.0, 999.0, 107.0)]
    assert rows[1:] == [2, 2, 2] and device.counts()["imputed"] == 1


# Settings


def test_a_setting_holds_across_a_restart_and_is_not_imputed():
    kinds = {"level": "setting", "mode": "setting"}
    first = pipeline(spec(["a", *kinds], "y", kinds=kinds, categories={"mode": ["eco", "fast"]}))
    first.predict({"a": 1.0, "level": 20.0, "mode": "fast"})
    assert first.predict({"a": 2.0})[1].prediction.x.tolist() == [2, 20, 0, 1]
    job = spec(["a", *kinds], "y", kinds=kinds, categories={"mode": ["fast", "eco"]})
    second = pipeline(job, first)
    assert second.predict({"a": 3.0})[1].prediction.x.tolist() == [3, 20, 1, 0]
    assert first.counts()["imputed"] == second.counts()["imputed"] == 0


@pytest.mark.parametrize("lengths", [(1500, 700, 1300), (30,) * 20 + (1500, 1400)])
def test_a_set_point_may_change_or_stand_still_and_a_fault_is_still_found(lengths):
    speed, current, flow, power = pump(0, 3500).T
    levels = np.resize([20.0, 60, 35], len(lengths))
    sent = np.full(3500, NAN)
    sent[np.cumsum([0, *lengths[:-1]])] = levels
    power += 2 * np.repeat(levels, lengths)
    flow[3200:] += 100
    record = watch(
        {"level": "setting"}, speed=speed, current=current, flow=flow, power=power, level=sent
    )
    assert opened(record) == [("deviates", "flow")]


def test_a_new_value_of_a_category_is_one_note():
    device = pipeline(spec(["a", "mode"], "y", categories={"mode": ["eco"]}))
    for n in range(300):
        device.take_sample({"a": n % 7, "mode": "eco" if n < 200 else "boost", "y": n % 7})
    journal = device.agent.monitor.journal
    assert [note.value for note in journal.notes] == ["boost"] and not journal.findings


# Angles


@pytest.mark.parametrize("seed", range(4))
def test_turning_all_angles_changes_no_finding(seed):
    vane, nacelle = vanes(seed)
    by = (40, -40)[seed // 2]
    (vane, nacelle)[seed % 2][1500:] += by
    told = []
    for turn in (0, np.random.default_rng(seed).uniform(0, 360)):
        record = watch(VANES, vane=(vane + turn) % 360, nacelle=(nacelle + turn) % 360)
        (found,) = findings(record)
        told.append([found[key] for key in ("column", "index", "since_index", "size", "text")])
    assert told[0] == told[1]
    assert found["column"] == [*VANES][seed % 2] and abs(found["since_index"] - 1500) < 4
    assert found["degrees"] == pytest.approx(by, abs=5) and found["text"].endswith(" degrees")
    assert found["size"] == pytest.approx(by / 20, rel=0.2)
    (excerpt,) = record.evidence
    errors = (excerpt.read[found["column"]] - excerpt.expected)[excerpt.rows >= 1500]
    assert np.abs(errors - by).max() < 25


def test_a_vane_that_points_backwards_for_a_while_is_one_finding():
    vane, nacelle = vanes(0)
    vane[1000:1400] += 180
    told = findings(watch(VANES, vane=vane % 360, nacelle=nacelle))
    assert [(e["state"], e["column"]) for e in told] == [("open", "vane"), ("closed", "vane")]


def test_unrelated_angles_may_turn_as_they_like():
    columns = {f"a{seed}": vanes(seed, 3000, 1 + seed % 3, turns=0)[0] for seed in range(8)}
    record = watch(dict.fromkeys(columns, "angle"), **columns)
    assert findings(record) == [] and not record.unjudged


@pytest.mark.parametrize("related", [True, False])
@pytest.mark.parametrize("north", [True, False])
def test_a_stuck_vane_is_stuck(related, north):
    vane, nacelle = vanes(1)
    vane[1500:] = 0 if north else vane[1500]
    other = nacelle if related else pump(0, 2000)[:, 0]
    record = watch(VANES if related else {"vane": "angle"}, vane=vane, nacelle=other)
    assert opened(record)[-1] == ("stuck", "vane")
    assert {column for _, column in opened(record)} == {"vane"}


# On a live fleet


def test_a_column_that_gets_a_kind_starts_afresh_and_the_others_keep_their_normal():
    streams = {}
    for n in range(3):
        speed, current, flow, _ = pump(n, 2200).T
        current[1050:] += 30 * (n == 1)
        vane, nacelle = vanes(n, 2200)
        vane[1900:] += 40 * (n == 2)
        count = totals(flow, {800} if n == 0 else ())
        streams[f"d{n}"] = stream(speed, current, count, vane % 360, nacelle)

    def fleet(seed, **kinds):
        job = spec(["speed", "current", "count", *VANES], policy="global", kinds=VANES | kinds)
        return MemoryFleet(Plan(job, streams, rate=1.0, seed=seed), connect=False)

    first, then = fleet(0), fleet(1, count="counter")
    record = restart(first, then, 1000, 1000)
    told = [one for one in summary(record) if one[1] == "d0"]
    assert told == [(state, "d0", "deviates", "count") for state in ("open", "closed")]
    others = [e for e in findings(record) if e["device"] != "d0"]
    assert [(e["device"], e["column"]) for e in others] == [("d1", "current"), ("d2", "vane")]
    assert others[0]["index"] < 1100
    (pooled,) = then.simulation.players["d0"].agent.monitor.state().fleet.normals
    spreads = np.sqrt(pooled.relations.variance)
    assert spreads[2:] == pytest.approx([flow.std(), 5.4, 5.4], rel=0.3)
