"""Record what real agents send, and try to work their readings out of it."""

import itertools

import numpy as np
import pytest

from driftbus_agent.learning.learners import load_backend
from driftbus_shared import masks, normal_sum, scaling_sum
from driftbus_shared import messages as m
from driftbus_shared.sums import LARGEST
from tests.protocol.kit import Hub, Wire, make_spec, read

SHARING = ["guarded", "retrain", "global"]
LATITUDE, LONGITUDE = 57.708871, -0.127758
REGRESSION = {"features": ["a", "b"], "target": "y", "task": "regression"}


def tapped(policy, *names, **changes):
    """A wire, and the list that fills with all that its devices send or are invited to."""
    wire, sent = Wire(Hub(make_spec(policy={"name": policy}, **changes)), *names), []
    wire.hold = lambda p: ("/up/" in p.topic or "/invitation" in p.topic) and sent.append(p)
    return wire, sent


def lone_parts(sent, kind):
    """The recipe, samples and numbers of each part. Nothing hides them in a fleet of one or two."""
    recipes = {one.group: one.recipe for one in read(sent, m.Invitation)}
    seeds = {one.group: one.seed for one in read(sent, m.Reveal)}
    for part in read(sent, m.Part):
        if part.subject.kind == kind and part.group in seeds:
            recipe = recipes[part.group]
            vector = masks.without_own_mask(part.numbers, seeds[part.group], recipe)
            yield recipe, part.samples, masks.fractions(vector, recipe)


def normals_in(sent):
    """The device's own means and spreads."""
    found = []
    for recipe, _, numbers in lone_parts(sent, "normal"):
        (opened,) = normal_sum.opened(np.array(numbers, float), recipe.read(normal_sum.Terms), 1)
        found.append(opened.normal.relations.model_copy(update={"mean": opened.normal.levels.mean}))
    return found


def scalings_in(sent):
    """The device's own means and spreads of its two inputs."""
    return [
        scaling_sum.opened("ab", numbers, recipe.read(scaling_sum.Terms).bounds)[0]
        for recipe, _, numbers in lone_parts(sent, "scaling")
    ]


def figures(sent, column):
    """Each mean and spread that was sent for a column, in order."""
    scalings, normals = scalings_in(sent), normals_in(sent)
    assert len(scalings) > 2 and normals
    return [(part.mean[column], part.variance[column] ** 0.5) for part in scalings + normals]


def beside(value, jitter=0.0):
    return lambda rng: np.array([rng.normal(), rng.normal(value, jitter)])


@pytest.mark.parametrize("policy", SHARING)
def test_the_known_initial_weights_do_not_undo_a_founders_rounding(policy):
    wire, sent = tapped(policy, "van")
    wire.feed(300, x=beside(LATITUDE), rule=lambda x: x[0] > 0)
    model, spec = read(sent, m.Found)[0].model, wire.hub.spec
    initial = load_backend("numpy", spec).initial_weights(np.random.default_rng(0))
    gain = np.median(model.weights["w0"][1] / initial["w0"][1])
    scale = model.scaling.scale[1]
    for guess in (scale / gain, scale * gain, model.scaling.mean[1]):
        assert abs(guess - LATITUDE) > 0.2


@pytest.mark.parametrize(
    ("policy", "column", "joins"),
    [
        *itertools.product(SHARING, ["input", "target"], [False]),
        *itertools.product(["retrain", "global"], ["target"], [True]),
    ],
)
def test_two_still_readings_give_the_same_bytes(policy, column, joins):
    """So nothing can tell them apart. A joiner's cluster has seen the target move.

    `guarded` joins no cluster with a still target, as no model is of use for it.
    """

    def traffic(secret):
        wire, sent = tapped(policy, "van", "other", data=REGRESSION)
        if joins:
            wire.feed(200, "other", x=beside(56, 9), rule=lambda x: 56 + 9 * x[0])
        if column == "input":
            wire.feed(600, "van", x=beside(secret), rule=lambda x: 56 + 9 * x[0])
        else:
            wire.feed(600, "van", x=beside(56, 9), rule=lambda x: secret)
        own = [p for p in sent if "/van/" in p.topic]
        assert len(read(own, m.Update)) > 2 and read(own, m.Heartbeat)
        return own

    assert traffic(LATITUDE) == traffic(57.51 if joins else 54.3)


@pytest.mark.parametrize("policy", SHARING)
@pytest.mark.parametrize("value", [0.4, 1.4, LATITUDE])
def test_a_still_input_costs_no_accuracy(policy, value):
    wire, _ = tapped(policy, "van", data=REGRESSION, model={"hidden": [16]})
    wire.feed(1500, x=beside(value), rule=lambda x: x[0])
    agent = wire.agents["van"]
    assert max(abs(agent.observe([a, value]).value - a) for a in (-1, 0, 1)) < 0.1


def test_guarded_still_predicts_a_still_target_closely():
    wire, _ = tapped("guarded", "van", data=REGRESSION)
    wire.feed(1500, rule=lambda x: LATITUDE)
    assert wire.agents["van"].observe(np.zeros(2)).value == pytest.approx(LATITUDE, abs=0.3)


@pytest.mark.parametrize("policy", SHARING)
@pytest.mark.parametrize("longitude", [LONGITUDE, 0.004321])
def test_a_van_parked_near_the_zero_meridian_is_placed_to_a_degree(policy, longitude):
    wire, sent = tapped(policy, "van")
    wire.feed(900, x=beside(longitude, 4e-5), rule=lambda x: x[0] > 0)
    scaling = read(sent, m.Found)[0].model.scaling
    assert set(figures(sent, 1)) == {(0, 0)} and (scaling.mean[1], scaling.scale[1]) == (0, 1)


def test_guarded_learns_an_input_that_counts_as_still_by_itself():
    wire, _ = tapped("guarded", "gauge", data=REGRESSION)
    wire.feed(1200, x=beside(0.01, 2e-4), rule=lambda x: (x[1] - 0.01) / 2e-4)
    answers = [wire.agents["gauge"].observe([0, b]).value for b in (0.0098, 0.0102)]
    assert answers == pytest.approx([-1, 1], abs=0.3)


@pytest.mark.parametrize(("shares", "text"), [(False, "a new value"), (True, "value 'secret'")])
def test_a_category_s_new_value_leaves_only_a_device_that_shares_its_evidence(shares, text):
    wire, sent = tapped("guarded", "van", data=REGRESSION | {"categories": {"b": ["eco"]}})
    agent = wire.agents["van"]
    agent.outbox.exit.shares_evidence = shares
    agent.monitor.note_new_value("b", "secret")
    wire.wait(5)
    (note,) = wire.hub.events("note")
    assert note["text"].endswith(text) and not agent.monitor.journal.notes
    assert any(b"secret" in publication.payload for publication in sent) == shares


def test_a_column_that_is_small_only_by_its_unit_is_still_learned():
    wire, _ = tapped("global", "gauge")
    wire.feed(900, x=beside(5e-6, 1e-6), rule=lambda x: x[1] > 5e-6)
    answers = [wire.agents["gauge"].observe([0, b]).value for b in (4.5e-6, 5.5e-6)]
    assert answers == [0, 1]


@pytest.mark.parametrize("policy", SHARING)
@pytest.mark.parametrize("restarts", [False, True], ids=["one run", "restarts"])
def test_a_bus_s_charge_cannot_be_traced_round_by_round(policy, restarts):
    wire, sent = tapped(policy, "bus")
    charges = [*range(87, 45, -4), *range(51, 95, 8)]
    for charge in charges:
        wire.feed(300, x=beside(charge), rule=lambda x: x[0] > 0)
        if restarts:
            wire.start("bus", wire.agents["bus"].checkpoint())
    assert not {mean for mean, spread in figures(sent, 1) if spread < 1} & set(charges)
    means = [part.mean[1] for part in scalings_in(sent)]
    trace = [mean for mean, _ in itertools.groupby(means)]
    assert len(read(sent, m.Update)) > 30 and len(trace) <= 7
    assert trace == sorted(trace, reverse=True), "it shows when the bus was charging"


def test_what_is_normal_is_sent_only_when_its_rows_have_doubled():
    wire, sent = tapped("global", "bus")
    for _ in range(8):
        wire.feed(700)
        wire.start("bus", wire.agents["bus"].checkpoint())
    rows = [samples.total for _, samples, _ in lone_parts(sent, "normal")]
    assert len(rows) > 2 and all(new >= 2 * old for old, new in itertools.pairwise(rows))


def test_what_is_normal_does_not_close_in_on_a_long_stop():
    """The stop lies too near the mean for a finding, which would keep it from being learned."""
    wire, sent = tapped("global", "bus")
    health = wire.agents["bus"].monitor
    rng = np.random.default_rng(0)
    for index in range(70_000):
        health.observe(
            index, [rng.normal(), rng.normal(*(80, 5) if index < 3000 else (82, 0.02))], None
        )
        if index % 500 == 0:
            wire.feed(1, "nobody")
            wire.hub.now += 10
    means = [normal.mean[1] for normal in normals_in(sent)]
    rows = [samples.total for _, samples, _ in lone_parts(sent, "normal")]
    assert max(rows) > 32_000 and max(means) < 81.7


def test_a_checkpoint_of_an_earlier_release_does_not_found_with_its_exact_scaling():
    wire, sent = tapped("global", "van")
    whole = wire.agents["van"].checkpoint()
    saved = whole.task
    exact = saved.live.scaling.model_copy(update={"mean": (0, LATITUDE), "scale": (1, LATITUDE)})
    live = saved.live.model_copy(update={"scaling": exact})
    task = saved.model_copy(update={"live": live, "statistics": ()})
    wire.start("van", whole.model_copy(update={"task": task}))
    wire.feed(200, x=beside(LATITUDE), rule=lambda x: x[0] > 0)
    scaling = read(sent, m.Found)[0].model.scaling
    assert (scaling.mean[1], scaling.scale[1]) == (56, LARGEST)
