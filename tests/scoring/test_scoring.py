import math
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from driftbus_lab.plan import Stream
from driftbus_lab.scoring import score
from driftbus_lab.scoring.comparison import Comparison, Contender
from driftbus_lab.scoring.costs import DeviceCosts
from driftbus_lab.scoring.prediction import NOT_LOGGED, curve
from driftbus_lab.scoring.versions import final_versions, score_versions
from driftbus_shared.messages import Version
from driftbus_shared.model import Model
from driftbus_shared.scaling import starting_scaling
from driftbus_shared.spec import FleetSpec
from tests.scoring.cases import aggregation, alarm, record, trace, truth_of

NAN = math.nan
ABA = "A" * 10 + "B" * 10 + "A" * 10


def detect(alarms, window=None, **devices):
    truth = truth_of(**devices)
    traces = {name: trace([0] * len(text)) for name, text in devices.items()}
    return score(record(traces, [alarm(*a) for a in alarms]), "binary", truth, window).detection


def test_accuracy_pools_labelled_rows_and_balanced_accuracy_weighs_classes_equally():
    traces = {"a": trace([0, 0, 0, NAN], [0, 0, 0, 1]), "b": trace([0, 2, 2], [1, 2, 0])}
    scores = score(record(traces), "multiclass")
    assert (scores.rows, scores.labelled) == (7, 6)
    assert scores.score == scores.accuracy == approx(4 / 6)
    assert scores.balanced_accuracy == approx((3 / 4 + 1 / 2) / 2)
    assert scores.error == approx(2 / 6)
    assert scores.mae is scores.detection is scores.poisoning is None


def test_regression_errors():
    scores = score(record({"a": trace([1, -2, NAN, 0], [4, -6, 99, 0])}), "regression")
    assert scores.score == scores.error == scores.mae == approx(7 / 3)
    assert scores.rmse == approx(math.sqrt(25 / 3))
    assert scores.accuracy is None


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("traces", [{}, {"a": trace([])}, {"a": trace([NAN, NAN])}])
def test_without_labels_nothing_is_made_up(task, traces):
    scores = score(record(traces), task)
    assert scores.score is scores.participation is scores.balanced_accuracy is scores.rmse is None


@pytest.mark.parametrize(
    ("indices", "window", "expected"),
    [
        ([], None, (0, 0, 2, None)),
        ([10, 20], None, (2, 0, 0, 0)),
        ([9], None, (0, 1, 2, None)),
        ([19], None, (1, 0, 1, 9)),
        ([22], None, (1, 0, 1, 2)),  # belongs to the second drift alone
        ([25, 14, 3, 12], None, (2, 2, 0, 3.5)),
        ([13, 24], 3, (1, 1, 1, 3)),  # the window's edge counts; a late alarm is false
        ([12, 12], None, (1, 1, 1, 2)),
    ],
)
def test_which_alarms_are_hits(indices, window, expected):
    found = detect([("a", index) for index in indices], window, a=ABA)
    assert (found.tp, found.fp, found.fn, found.delay) == expected


def test_totals_and_spread_across_devices():
    alarms = [("a", 12), ("a", 24), ("b", 5), ("b", 19), ("d", 1)]
    found = detect(alarms, a=ABA, b=ABA, c=ABA, d="A" * 30)
    assert (found.tp, found.fp, found.fn) == (3, 2, 3)
    assert (found.precision, found.recall, found.f1) == approx((3 / 5, 3 / 6, 6 / 11))
    assert found.delay == approx((2 + 4 + 9) / 3)
    across = {name: tuple(dict(value).values()) for name, value in found.across_devices}
    assert across["precision"] == approx((0.5, 0.5, 3))  # c raised no alarm
    assert across["recall"] == approx((0.5, 0.5, 3))  # d never drifted
    assert across["f1"] == approx((0.375, math.sqrt(0.6875 / 3), 4))
    assert across["delay"] == approx((6, math.sqrt(18), 2))


def test_a_drift_after_the_end_of_the_trace_is_not_missed():
    found = score(record({"a": trace([0] * 20)}), "binary", truth_of(a=ABA)).detection
    assert found.fn == 1


def test_poisoning_is_judged_per_cluster_id_and_comes_with_participation():
    truth = truth_of(a="AAAAAABBBB", b="AAAABBBBBB")
    events = [
        aggregation(0, 0, ("a", 0, 2, 3)),
        aggregation(0, 1, ("a", 3, 4, 2), ("b", 2, 5, 4)),  # 2 of b's are B
        aggregation(1, 0, ("a", 5, 9, 5)),  # 1 is A
    ]
    traces = {"a": trace([0] * 10), "b": trace([0] * 9 + [NAN])}
    scores = score(record(traces, events, [0, 1]), "binary", truth)
    assert scores.poisoning == approx(3 / 14)
    assert scores.participation == approx(14 / 19)
    assert [tuple(dict(c).values()) for c in scores.by_cluster.values()] == [
        (True, 2, 9, "A", approx(2 / 9)),
        (True, 1, 5, "B", approx(1 / 5)),
    ]
    assert score(record(traces, events), "binary").participation == approx(14 / 19)


def test_unlabelled_samples_in_a_range_poison_nothing():
    run = record({"a": trace([0, 0, 0, NAN, NAN, 0])}, [aggregation(0, 0, ("a", 0, 5, 4))])
    scores = score(run, "binary", truth_of(a="AAABBB"))
    assert (scores.poisoning, scores.participation) == approx((1 / 4, 1))


def test_a_count_below_its_range_is_spread_over_it():
    run = record({"a": trace([0] * 8)}, [aggregation(0, 0, ("a", 0, 7, 4))])
    scores = score(run, "binary", truth_of(a="AAAAAABB"))
    assert (scores.poisoning, scores.participation) == approx((1 / 4, 1 / 2))


def test_rows_missing_from_a_log_count_nowhere():
    logged = trace([NAN, NAN, 0, 0], cluster=[NOT_LOGGED, NOT_LOGGED, 0, 0])
    scores = score(record({"a": logged}, [aggregation(0, 0, ("a", 0, 5, 6))]), "binary")
    assert (scores.rows, scores.participation) == (2, 1)


def test_a_fleet_that_shares_nothing_is_never_poisoned():
    scores = score(record({"a": trace([0] * 30)}), "binary", truth_of(a=ABA))
    assert (scores.poisoning, scores.participation, scores.one_cluster_per_concept) == (0, 0, False)


@pytest.mark.parametrize(
    ("live", "expected"),
    [([0, 1], True), ([1, 2], True), ([0, 2], False), ([0, 1, 2], False), ([1], False)],
)
def test_one_live_cluster_per_concept(live, expected):
    events = [aggregation(c, 0, ("a", 10 * c, 10 * c + 9, 10)) for c in range(3)]
    scores = score(record({"a": trace([0] * 30)}, events, live), "binary", truth_of(a=ABA))
    assert scores.one_cluster_per_concept is expected


def test_costs_are_spread_over_the_devices_that_had_them():
    costs = {"a": DeviceCosts(detect_ms=1, memory=25), "b": DeviceCosts(detect_ms=3)}
    across = score(record({}), "binary", costs=costs).costs
    assert (across.detect_ms.mean, across.detect_ms.std) == approx((2, math.sqrt(2)))
    assert (across.memory.mean, across.memory.std, across.adapt_ms) == (25, 0, None)


def test_the_error_curve_pools_devices_of_different_lengths():
    traces = {"a": trace([0] * 10 + [NAN] * 10 + [4] * 5, [1] * 25), "b": trace([0] * 10, [3] * 10)}
    assert dict(curve(traces, "regression")) == {"step": 10, "error": (2, None, 3)}


def test_a_diverged_contender_ranks_last():
    guesses = {"diverged": math.inf, "far": 5, "near": 1}
    contenders = [Contender.of(n, {"a": trace([0], [p])}, "regression") for n, p in guesses.items()]
    ranked = Comparison(contenders=contenders, verdict="").ranked
    assert [c.name for c in ranked] == ["near", "far", "diverged"]


@pytest.mark.parametrize(
    ("task", "weights", "expected"),
    [
        ("binary", [[1]], {"up": 1, "flat": 0.25}),
        ("multiclass", [[-1, 1, 0]], {"up": 1, "flat": 0.25}),
        ("regression", [[1]], {"up": 1, "flat": 1.75}),
    ],
)
def test_versions_on_unseen_data(task, weights, expected):
    classes = {"binary": ["0", "1"], "multiclass": ["0", "1", "2"], "regression": []}[task]
    data = {"features": ["x"], "target": "y", "task": task, "classes": classes}
    spec = FleetSpec(fleet="f", data=data, model={"hidden": []})
    w = np.array(weights, np.float32)
    model = Model(weights={"w0": w, "b0": 0 * w[0]}, scaling=starting_scaling(spec))
    versions = [
        Version(epoch=1, cluster=n % 2, version=n, model=model, layout=0) for n in range(11)
    ]
    x = np.array([[-1.0], [1], [2], [3]])
    unseen = {"flat": Stream(x, np.zeros(4)), "up": Stream(x, np.array([0.0, 1, 1, 1]))}
    scored = score_versions(versions, spec, unseen)
    assert scored == [(n % 2, n, approx(expected)) for n in range(11)]
    assert scored[0].best(task) == "up"
    assert [v.version for v in final_versions(versions, [1])] == [9]


def test_scoring_needs_no_matplotlib():
    check = "import sys, driftbus_lab.scoring; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
