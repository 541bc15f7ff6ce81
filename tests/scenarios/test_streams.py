import numpy as np
import pytest

from driftbus_agent.policies.retrain.detectors import load_detector
from driftbus_lab.scenarios import build, load_scenario, scenario_names
from driftbus_lab.scenarios.building import fleet_spec
from driftbus_lab.scenarios.streams import generate
from driftbus_lab.scoring.versions import score_versions
from driftbus_shared.messages import Version
from tests.small_scenario import small

ONE = {"devices": {"d": [[0, "A"]]}}


def stream(concept, **changes):
    return generate(small(concepts={"A": concept}, schedule=ONE, **changes), 0)[0]["d"]


@pytest.mark.parametrize(
    ("concept", "rule"),
    [
        ({"kind": "sine1"}, lambda a, b: b > np.sin(a)),
        ({"kind": "sine1", "flipped": True}, lambda a, b: b < np.sin(a)),
        ({"kind": "sine2"}, lambda a, b: b > 0.5 + 0.3 * np.sin(3 * np.pi * a)),
        (
            {"kind": "circle", "centre": [0.6, 0.5], "radius": 0.25},
            lambda a, b: (a - 0.6) ** 2 + (b - 0.5) ** 2 < 0.0625,
        ),
        ({"kind": "sea", "threshold": 8}, lambda a, b: 10 * a + 10 * b <= 8),
        ({"kind": "hyperplane", "angle": 90}, lambda a, b: b > 0.5),
        ({"kind": "hyperplane", "weights": [3, 4], "offset": 0.1}, lambda a, b: 3 * a + 4 * b > 4),
        ({"kind": "centroids", "centres": [[0.2], [0.6]]}, lambda a, b: a > 0.4),
        ({"kind": "polynomial", "terms": [[1, [1, 2]], [-0.1, []]]}, lambda a, b: a * b * b > 0.1),
    ],
)
def test_concepts_follow_their_formulas_in_any_units(concept, rule):
    x, y, _ = stream(concept, inputs={"Pa": [9e4, 11e4], "g": [-0.01, 0.01], "spare": [0, 1]})
    assert np.array_equal(y, rule((x[:, 0] - 9e4) / 2e4, (x[:, 1] + 0.01) / 0.02))
    assert 0.05 < y.mean() < 0.95


def test_waves_fill_every_class_and_change_by_degrees():
    wide = {
        "inputs": {f"x{i}": [0, 1] for i in range(7)},
        "target": {"task": "multiclass", "classes": ["a", "b", "c"]},
    }
    base, near, far = (
        stream({"kind": "waves", "seed": 4, "change": change}, **wide).y for change in (0, 0.3, 1)
    )
    assert np.bincount(base.astype(int)).min() > 200
    assert 0.02 < (base != near).mean() < 0.3 < (base != far).mean()


def test_noise_changes_its_share_of_labels_and_no_input():
    concept = {"kind": "waves", "seed": 1}
    target = {"task": "multiclass", "classes": ["a", "b", "c"]}
    clean, noisy = (stream(concept, target=target, noise=p, samples=20_000) for p in (0, 0.1))
    assert np.array_equal(clean.x, noisy.x)
    assert (clean.y != noisy.y).mean() == pytest.approx(0.1, abs=0.01)

    target = {"task": "regression", "offset": 500, "scale": 20}
    clean, noisy = (stream(concept, target=target, noise=p, samples=20_000) for p in (0, 0.1))
    assert (clean.y.mean(), clean.y.std()) == pytest.approx((500, 20), abs=1.5)
    assert (noisy.y - clean.y).std() == pytest.approx(2, abs=0.2)


def test_the_seed_decides_the_samples_and_devices_differ():
    first, again, other = (generate(small(), seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first["device-0"].x, again["device-0"].x)
    assert not np.isin(first["device-0"].x, [other["device-0"].x, first["device-1"].x]).any()


def test_a_gradual_drift_mixes_linearly_and_the_truth_follows_each_sample():
    schedule = {"ramp": 8000, "devices": {"d": [[0, "A"], [1000, "B"]]}}
    streams, truth = generate(small(samples=10_000, schedule=schedule), 0)
    (x, y, _), concept = streams["d"], truth.concept["d"]
    assert truth.drifts == {"d": [1000]}
    assert np.array_equal(y, (x[:, 1] > np.sin(x[:, 0])) ^ concept.astype(bool))
    shares = [0, *(np.arange(8) + 0.5) / 8, 1]
    assert concept.reshape(10, -1).mean(axis=1) == pytest.approx(shares, abs=0.05)


def test_a_morph_turns_the_plane_through_the_angles_between():
    concepts = {"A": {"kind": "hyperplane"}, "B": {"kind": "hyperplane", "angle": 90}}
    schedule = {"ramp": 10_000, "transition": "morph", "devices": {"d": [[0, "A"], [1, "B"]]}}
    x, y, _ = generate(small(samples=10_001, concepts=concepts, schedule=schedule), 0)[0]["d"]
    assert (y == (x.sum(axis=1) > 1))[4900:5100].mean() > 0.97


def test_a_shift_moves_the_inputs_and_is_no_drift():
    streams, truth = generate(load_scenario("virtual-drift"), 0)
    x, y, _ = streams["device-0"]
    assert x[:3000, 0].max() < 0.6 and x[3000:, 0].min() > 0.4
    assert np.array_equal(y, x[:, 1] > 0.5 + 0.3 * np.sin(3 * np.pi * x[:, 0]))
    assert not any(truth.drifts.values())


@pytest.mark.parametrize(
    ("name", "drifts", "last_device"),
    [
        ("sine1-abrupt", 15, [4800]),
        ("sine2-recurring", 45, [4800, 7600, 10400]),
        ("sine2-gradual", 45, [4800, 7600, 10400]),
        ("circles", 45, [11300, 17300, 23300]),
        ("mixed", 55, [5750, 14400, 20600, 24200, 33350, 39800]),
        ("feddrift-sine", 16, [3500]),
        ("stationary", 0, []),
    ],
)
def test_published_schedules(name, drifts, last_device):
    found = list(generate(load_scenario(name), 0)[1].drifts.values())
    assert (sum(map(len, found)), found[-1]) == (drifts, last_device)


@pytest.mark.parametrize("name", scenario_names())
def test_shipped_scenarios_have_valid_detectors_and_distinct_concepts(name):
    scenario = load_scenario(name)
    for detector, options in scenario.detectors.items():
        load_detector(detector, options)
    assert set(np.concatenate(list(generate(scenario, 0)[1].concept.values()))) == set(
        range(len(scenario.concepts))
    )
    rules = [repr(concept) for concept in scenario.concepts.values()]
    assert len(set(rules)) == len(rules)


def test_the_initial_model_knows_the_first_concept():
    plan, truth = build(small(), policy="global", learner="numpy")
    version = Version(epoch=0, cluster=0, version=0, model=plan.initial, layout=0)
    assert score_versions([version], plan.spec, truth.unseen)[0].scores["A"] > 0.95
    assert build(small(pretrain=0), policy="global")[0].initial is None


def test_the_thesis_learner_yields_to_what_the_file_sets():
    plan, _ = build(small(pretrain=0), policy="global", thesis=True)
    model, training = plan.spec.model, plan.spec.training
    assert (model.scaling, model.precision, plan.settings.clip) == ("off", "single", 0)
    assert (training.batch, training.replay, training.learning_rate) == (1, 0, 0.01)
    training = fleet_spec(small(training={"batch": 8}), policy="global", thesis=True).training
    assert (training.batch, training.replay) == (8, 0)


def test_a_detector_implies_retrain_and_gets_only_its_own_options():
    circles = load_scenario("circles")
    policy = fleet_spec(circles, detector="fhddm").policy
    assert (policy.name, policy.retrain.detector_options["delta"]) == ("retrain", 1e-3)
    assert fleet_spec(circles, policy="retrain").policy.retrain.detector_options["delta"] == 1e-3
    assert fleet_spec(circles, detector="ddm").policy.retrain.detector_options == {}
    assert fleet_spec(circles, detector="none").policy.name == "global"
