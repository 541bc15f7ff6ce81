import numpy as np
import pytest

from driftbus_lab.feddrift.federation import Effort
from driftbus_lab.feddrift.metric import frozen
from driftbus_lab.feddrift.steps import run_feddrift
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import NO_CLUSTER, Record, Trace
from driftbus_lab.scenarios import build
from driftbus_lab.scenarios.schema import FedDriftSettings
from driftbus_lab.scoring import score
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared.messages import Version
from driftbus_shared.model import Model
from tests.small_scenario import small

TOGETHER = {"staggered": {"devices": 4, "order": ["A", "B", "A"], "first": 400, "period": 600}}


@pytest.mark.parametrize(
    "changes", [{}, {"pretrain": 0, "schedule": TOGETHER}, {"schedule": TOGETHER | {"ramp": 200}}]
)
def test_the_oracle_is_never_late_or_poisoned(changes):
    plan, truth = build(small(**changes), policy="oracle", learner="numpy")
    for _ in range(2):
        scores = score(run_fleet(plan, "memory"), "binary", truth)
        found = scores.detection
        assert (found.recall, found.precision, found.delay) == (1, 1, 0)
        assert scores.clusters == 2 and scores.accuracy > 0.93
        assert scores.participation > 0.6
        # The scorer sees only the ends of a contribution, and a ramp's skipped samples lie within.
        assert scores.poisoning <= (0.1 if "ramp" in changes.get("schedule", {}) else 0)


def test_feddrift_isolates_merges_and_returns():
    rows = ["AAAA", "ABBA", "ABBA", "ABBB", "AABB", "AABB"]
    scenario = small(pretrain=0, samples=1200, schedule={"grid": {"step": 200, "rows": rows}})
    plan, _ = build(scenario, policy="global", learner="numpy")
    traces = run_feddrift(plan, FedDriftSettings(step=200, delta=0.2), Effort(8, 20, 32))
    # What each device was assigned after a step is what it answers the next one with.
    assigned = np.array([trace.cluster[200::200] for trace in traces.values()]).T.tolist()
    assert assigned == [[0, 0, 0, 0], [0, 1, 2, 0], [0, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 1]]
    # 4 of the 20 tested steps begin with a flip, which a frozen model gets all wrong.
    assert mean_error(traces.values(), "binary", 200) == pytest.approx(4 / 20, abs=0.02)


def test_next_step_freezes_before_any_later_sample():
    schedule = {"devices": {"d": [[0, "A"], [100, "B"]]}}
    plan, _ = build(small(samples=400, schedule=schedule), policy="global", learner="numpy")
    a = plan.initial
    flipped = a.weights | {name: -a.weights[name] for name in ("w1", "b1")}
    b = Model(weights=flipped, scaling=a.scaling)
    versions = [
        Version(epoch=0, cluster=7, version=v, model=m, layout=0) for v, m in enumerate([a, b])
    ]
    y = plan.streams["d"].y

    def measured(last):
        event = {
            "type": "aggregation",
            "cluster": 7,
            "version": 1,
            "contributions": [{"last": last}],
        }
        trace = Trace(y, y, np.where(np.arange(400) < 250, 7, NO_CLUSTER))
        traces = frozen(plan, Record({"d": trace}, [event], versions, [7]), 100)
        return 1 - mean_error(traces.values(), "binary", 100)

    assert measured(199) == pytest.approx(2 / 3, abs=0.04)
    assert measured(200) == pytest.approx(1 / 3, abs=0.04)
