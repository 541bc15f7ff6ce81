"""Real agents on streams that are unlike the scenarios: slow, parked, flat, or nonsense."""

import gc
import sys
from types import FunctionType, ModuleType

import numpy as np
import pytest

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from tests.protocol.kit import Hub, Wire, make_spec

REGRESSION = {"features": ["a", "b"], "target": "y", "task": "regression"}
THREE = {"features": ["a", "b"], "target": "y", "task": "multiclass", "classes": ["0", "1", "2"]}


def guarded_spec(data=None, **settings):
    policy = {"name": "guarded", "guarded": settings}
    return make_spec(policy=policy, model={"hidden": [16]}, **({"data": data} if data else {}))


def alarms(spec, *streams, **labels):
    plan = Plan(spec, {f"d{k}": Stream(*stream) for k, stream in enumerate(streams)}, **labels)
    record = run_fleet(plan, "memory")
    found = [(e["device"], e["index"]) for e in record.events if e["type"] == "drift"]
    return found, record


def wander(rng, count, keep):
    """A slow signal of unit variance."""
    steps, values = rng.normal(size=count) * (1 - keep**2) ** 0.5, [0.0]
    for step in steps.tolist():
        values.append(keep * values[-1] + step)
    return np.array(values[1:])


def machine(seed, count=9000):
    """Slow inputs, and a slow disturbance that no model of them can know."""
    rng = np.random.default_rng(seed)
    x = np.tanh(np.column_stack([wander(rng, count, 0.9) for _ in "ab"])) * [30, 400] + [40, 1200]
    return x, 0.2 * x[:, 0] + 0.005 * x[:, 1] + wander(rng, count, 0.98)


def rough_road(seed, count=3000):
    """The noise swells and fades over tens of samples, so large errors come in runs."""
    (x, y), rng = machine(seed, count), np.random.default_rng(seed + 50)
    return x, y + 0.6 * rng.normal(size=count) * np.exp(0.7 * wander(rng, count, 0.95))


def test_errors_that_come_in_runs_are_not_taken_for_drifts():
    streams = rough_road(0), rough_road(1)
    assert not alarms(guarded_spec(REGRESSION), *streams)[0]
    assert len(alarms(guarded_spec(REGRESSION, without=["calibration"]), *streams)[0]) >= 4


@pytest.mark.parametrize(
    ("data", "labels", "within"),
    [
        (REGRESSION, {}, 300),
        (REGRESSION, {"label_delay": 100}, 300),
        (REGRESSION | {"history": {}}, {}, 300),
        (REGRESSION, {"label_every": 5}, 1000),
    ],
    ids=["prompt", "late", "history", "sparse"],
)
def test_a_wrong_gain_on_a_slow_stream_is_found_and_kept_apart(data, labels, within):
    gain, start, count = (3, 5000, 9000) if labels.get("label_every") else (1.5, 2500, 4500)
    *peers, (x, y) = (machine(seed, count) for seed in range(3))
    y[start:] *= gain
    found, record = alarms(guarded_spec(data), *peers, (x, y), **labels)
    ((device, index),) = found
    assert device == "d2" and start <= index < start + within
    healthy, also, faulty = (int(trace.cluster[-1]) for trace in record.traces.values())
    assert healthy == also != faulty and len(record.clusters) == 2


@pytest.mark.parametrize("since", [0, 3000])
def test_a_steady_offset_is_no_new_concept_and_alarms_no_peer(since):
    x, y = machine(2, 6000)
    y[since:] += 3 * y.std()
    found, record = alarms(guarded_spec(REGRESSION), machine(0, 6000), machine(1, 6000), (x, y))
    assert not found and record.clusters == [1]
    assert {int(trace.cluster[-1]) for trace in record.traces.values()} == {1}


def test_a_late_offset_stays_out_of_the_model_that_others_borrow():
    x, y = machine(2, 6000)
    y[2000:] += 3 * y.std()
    streams = machine(0, 6000), (x, y), machine(1, 6000)
    _, record = alarms(guarded_spec(REGRESSION), *streams, unlabelled=frozenset(["d2"]))
    assert abs(np.mean((record.traces["d2"].prediction - streams[2][1])[-1000:])) < 1.5


def heating(seed, count=8000):
    """A year from midwinter. Load falls as it warms, and rises again in heat not seen before."""
    rng, hours = np.random.default_rng(seed), np.arange(count)
    heat = 12 - 14 * np.cos(2 * np.pi * hours / count) + 4 * np.sin(2 * np.pi * hours / 24)
    heat += 2 * wander(rng, count, 0.98)
    load = np.maximum(10 - heat, 0) + 3 * np.maximum(heat - 20, 0) + 5 * (hours % 24 > 7)
    return np.column_stack([heat, hours % 24]), load + 0.3 * rng.normal(size=count)


def test_a_new_season_is_no_new_concept():
    _, record = alarms(guarded_spec(REGRESSION), heating(0), heating(1))
    assert [event["cluster"] for event in record.events if event["type"] == "founded"] == [1]


FLAT = {
    "constant": lambda rng, x: np.full(len(x), 73125.0),
    "zero": lambda rng, x: np.zeros(len(x)),
    "spikes": lambda rng, x: (rng.random(len(x)) < 0.05) * rng.exponential(5, len(x)),
    "showers": lambda rng, x: np.maximum(wander(rng, len(x), 0.98) - 1.3, 0),
    "overload": lambda rng, x: np.maximum(x[:, 0] - 65, 0),
}


@pytest.mark.parametrize("target", FLAT)
def test_a_target_that_is_constant_or_mostly_zero_is_one_concept(target):
    rng, inputs = np.random.default_rng(0), [machine(seed, 4000)[0] for seed in range(3)]
    found, record = alarms(guarded_spec(REGRESSION), *((x, FLAT[target](rng, x)) for x in inputs))
    assert not found and {int(trace.cluster[-1]) for trace in record.traces.values()} == {1}


def test_a_few_bursts_of_a_mostly_zero_target_raise_no_alarm():
    """The machines overload at slightly different speeds, which hundreds of zeros do not show."""
    size = np.exp(0.3 * wander(np.random.default_rng(1), 800, 0.9))
    inputs = {limit: machine(seed, 800)[0] for seed, limit in enumerate((57, 60, 65))}
    streams = [(x, np.maximum(x[:, 0] - limit, 0) * size) for limit, x in inputs.items()]
    assert not alarms(guarded_spec(REGRESSION), *streams)[0]


def test_a_change_in_when_a_mostly_zero_target_rises_is_found():
    inputs = [machine(seed, 2800)[0] for seed in range(2)]
    labels = [np.maximum(x[:, 0] - 60, 0) for x in inputs]
    labels[1][2000:] = np.maximum(20 - inputs[1][2000:, 0], 0)
    ((device, index),), _ = alarms(guarded_spec(REGRESSION), *zip(inputs, labels, strict=True))
    assert device == "d1" and 2000 <= index < 2500


@pytest.mark.parametrize(
    ("first", "level", "spikes"), [("varies", 14, 0), ("varies", 0, 0.02), ("zero", 50, 0)]
)
def test_newcomers_with_a_flat_target_get_a_cluster_and_alarm_nobody(first, level, spikes):
    (x, y), rng = machine(0, 1800), np.random.default_rng(0)
    streams = [(x, y * (first == "varies"))]
    for seed in (1, 2):
        y = level + 30.0 * (rng.random(1800) < spikes)
        y[:300] = np.nan
        streams.append((machine(seed, 1800)[0], y))
    found, record = alarms(guarded_spec(REGRESSION), *streams)
    assert not found and [int(trace.cluster[-1]) for trace in record.traces.values()] == [1, 2, 2]


@pytest.mark.parametrize(("inputs", "spread"), [("stuck", 0), ("stuck", 50), ("usual", 50)])
def test_a_newcomer_with_nonsense_neither_joins_an_empty_cluster_nor_founds_one(inputs, spread):
    x, y = machine(1, 5000)
    if inputs != "usual":
        x[:] = 500, 9000
    y = 90 + spread * np.random.default_rng(0).normal(size=5000)
    y[:2000] = np.nan
    _, record = alarms(guarded_spec(REGRESSION), machine(0, 2000), (x, y))
    moves = [e["device"] for e in record.events if e["type"] in ("joined", "founded")]
    assert moves == ["d0"]


def test_with_sparse_labels_a_fleet_shares_from_its_first_few_dozen():
    streams = [machine(seed, 1400) for seed in range(4)]
    found, record = alarms(guarded_spec(REGRESSION), *streams, label_every=20)
    shared = [e["contributions"] for e in record.events if e["type"] == "aggregation"]
    assert not found and {part["device"] for parts in shared for part in parts} == {*record.traces}


def test_a_parked_machine_stays_in_its_cluster():
    """The personal model learns the one point perfectly, and beats the cluster's."""
    *peers, (x, y) = (machine(seed, 6000) for seed in range(3))
    x[2000:4500], y[2000:4500] = (40, 1200), 16.0
    found, record = alarms(guarded_spec(REGRESSION), *peers, (x, y))
    assert not found and len(record.clusters) == 1
    assert not [e for e in record.events if e["type"] == "founded" and e["index"] > 2000]


@pytest.mark.parametrize("column", ["feature", "label"])
def test_a_lone_wild_value_raises_no_alarm_and_hides_no_drift(column):
    x, y = machine(0, 4500)
    y[3500:] *= -1
    (x[:, 0] if column == "feature" else y)[10::400] = 65535
    found, record = alarms(guarded_spec(REGRESSION), (x, y), machine(1, 4500))
    ((device, index),) = found
    assert device == "d0" and 3500 <= index < 3600
    assert np.abs(record.traces["d1"].prediction - machine(1, 4500)[1])[-3000:].mean() < 0.5


def test_two_concepts_that_start_in_one_cluster_are_parted():
    """Both plants start at night, when nothing tells them apart."""
    streams = [machine(seed, 4000) for seed in range(4)]
    for plant, (x, y) in enumerate(streams):
        y *= 10 if plant % 2 else 1
        x[:200], y[:200] = 0, 0
    _, record = alarms(guarded_spec(REGRESSION), *streams)
    assert [int(trace.cluster[150]) for trace in record.traces.values()] == [1] * 4
    a, b, c, d = (int(trace.cluster[-1]) for trace in record.traces.values())
    assert a == c != b == d and len(record.clusters) == 2


def test_a_lone_device_that_its_cluster_outvotes_leaves_it():
    """Each round sets its live model back so far that it never does as well as a constant."""
    streams = [machine(seed, 4000) for seed in range(5)]
    for plant, (x, y) in enumerate(streams):
        y *= 50 if plant else 1
        x[:200], y[:200] = 0, 0
    _, record = alarms(guarded_spec(REGRESSION), *streams)
    assert {int(trace.cluster[150]) for trace in record.traces.values()} == {1}
    lone, *others = (int(trace.cluster[-1]) for trace in record.traces.values())
    assert lone not in others


def blobs(seed, *mixes, each=3000):
    """Classes 1 and 2 overlap, so a stream that is rich in them is harder."""
    rng = np.random.default_rng(seed)
    y = np.concatenate([rng.choice(3, each, p=mix) for mix in mixes])
    return np.array([[-5, 0], [2, 1], [2, -1]])[y] + rng.normal(size=(len(y), 2)), y.astype(float)


def test_another_mix_of_classes_makes_no_new_cluster():
    easy, hard = [0.7, 0.15, 0.15], [0.1, 0.45, 0.45]
    _, record = alarms(guarded_spec(THREE), blobs(0, easy, hard), blobs(1, easy, easy))
    assert len(record.clusters) == 1


def test_two_swapped_classes_do():
    mix = [0.4, 0.3, 0.3]
    x, y = blobs(0, mix, mix)
    y[3000:] = np.array([0.0, 2.0, 1.0])[y[3000:].astype(int)]
    found, record = alarms(guarded_spec(THREE), (x, y), blobs(1, mix, mix))
    ((device, index),) = found
    assert device == "d0" and 3000 <= index < 3100
    assert len(record.clusters) == 2


def footprint(root):
    """The bytes of all that can be reached from `root`, code aside."""
    seen, stack, total = set(), [root], 0
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            total += sys.getsizeof(item)
            stack += gc.get_referents(item)
    return total


@pytest.mark.parametrize("offline", [False, True])
def test_memory_stops_growing(offline):
    """Offline, a device that has raised an alarm can never found its cluster."""
    wire = Wire(Hub(guarded_spec(probation=200)), "d")
    wire.feed(500)
    if offline:
        wire.offline.add("d")
    sizes = []
    for _ in range(12):
        wire.feed(1000, rule=lambda x: x[0] < x[1])
        sizes.append(footprint(wire.agents["d"]))
    assert (wire.agents["d"].membership.cluster is None) == offline
    assert max(sizes[8:]) < max(sizes[4:8]) + 60_000  # One number kept per sample is 128,000.


def test_only_the_watched_clusters_see_each_sample_and_all_get_a_turn():
    hub = Hub(guarded_spec(watched=2, without=["merging"]))
    wire = Wire(hub, "d")
    wire.feed(500)
    for other in range(6):
        hub.cluster_of(f"p{other}", value=0.01 * other)
    member, turns = wire.agents["d"].membership, set()
    for _ in range(20):
        wire.feed(100)
        assert len(member.watched) <= 2
        turns.update(member.watched)
    assert turns == set(hub.state.clusters) - {member.cluster} and len(turns) == 6
