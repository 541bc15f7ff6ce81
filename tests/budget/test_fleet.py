"""Fleets under a privacy budget: what they learn, and all that their devices send."""

import math

import numpy as np
import pytest
from pydantic import ValidationError

from driftbus_agent.core.exit import UNDER_A_BUDGET, WHILE_WITHHOLDING
from driftbus_lab.fleet.memory import COORDINATOR, MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import BadInvitation, Subject
from driftbus_shared.noised_sum import SUBJECT, UNIT
from driftbus_shared.spec import FleetSpec, PrivacySpec
from driftbus_shared.topics import Topics

RANGES = {"a": (0, 10), "b": (0, 10)}
DATA = {
    "features": ["a", "b"],
    "target": "y",
    "task": "regression",
    "ranges": RANGES | {"y": (0, 20)},
}
TASKS = {
    "value": ({}, lambda a, b: a + (b - 5) ** 2 / 4, 1.4),
    "angle": ({"kinds": {"y": "angle"}, "ranges": RANGES}, lambda a, b: (300 + 15 * a) % 360, 12),
    "binary": ({"task": "binary", "classes": ["p", "q"], "ranges": RANGES}, np.greater, 0.1),
    "multiclass": (
        {"task": "multiclass", "classes": ["p", "q", "r"], "ranges": RANGES},
        lambda a, b: a * 0.3 // 1,
        0.15,
    ),
}


def spec_with(data=(), epsilon=8, **tables):
    data = DATA | dict(data)
    return FleetSpec(fleet="f", data=data, privacy={"epsilon": epsilon}, **tables)


def streams(label=TASKS["value"][1], rows=400):
    inputs = np.random.default_rng(0).uniform(0, 10, (5, rows, 2))
    return {f"d{at}": Stream(x, label(*x.T).astype(float)) for at, x in enumerate(inputs)}


class Recorded(MemoryFleet):
    def __init__(self, spec, logs):
        self.sent = []
        super().__init__(Plan(spec, logs, learner="numpy", unlabelled=frozenset(["d0"])))

    def publish(self, sender, publication):
        if sender != COORDINATOR and publication.payload:
            kind = codec.kind_on(Topics("f"), publication.topic)
            self.sent.append((sender, codec.decode(publication.payload, kind)))
        super().publish(sender, publication)

    def agent(self, name="d1"):
        return self.simulation.players[name].agent

    def steps(self, count):
        for _ in range(count):
            self.step()
        return self


@pytest.mark.parametrize("task", TASKS)
def test_a_device_without_labels_is_served_from_noised_sums_alone(task):
    data, label, most = TASKS[task]
    spec = spec_with(data | {"history": {}})
    fleet = Recorded(spec, streams(label))
    record = fleet.run()

    assert mean_error([record.traces["d0"].since(300)], spec.data.task) < most
    assert not record.clusters and not fleet.simulation.coordinator.core.refused.counts
    assert not any(player.agent.failed.counts for player in fleet.simulation.players.values())
    kinds = {m.Hello, m.Heartbeat, m.Health, m.News, m.Part, m.Reveal, m.FetchShared}
    assert {type(message) for _, message in fleet.sent} == kinds
    assert {message.subject for _, message in fleet.sent if type(message) is m.Part} == {SUBJECT}
    assert all(message.loss is None for _, message in fleet.sent if type(message) is m.Heartbeat)


def test_one_rows_values_change_its_own_contribution_and_nothing_else():
    """The row is out of every range, and the next has a missing cell and sees it in its history."""
    spec, fleets = spec_with({"history": {}, "kinds": {"b": "setting"}}), []
    for values in (3.0, 4.0, 5.0), (1e9, 9.0, -1e9):
        logs = streams(rows=200)
        *logs["d1"].x[50], logs["d1"].y[50] = values
        logs["d1"].x[51] = math.nan
        fleets.append(Recorded(spec, logs).steps(199))
    one, other = (fleet.agent().noised for fleet in fleets)

    def own(a, b, y):
        return one.sum.contribution(np.array([a, b] + [math.nan] * 6), y)

    moved = np.subtract(*(s.numbers(SUBJECT, one.sum.recipe).numbers for s in (one, other)))
    assert (moved * UNIT).tolist() == [0, *(own(3, 4, 5) - own(1e9, 9, -1e9))]

    def besides_numbers(fleet):
        sent = (message for _, message in fleet.sent if type(message) is not m.Health)
        return [message.model_dump(exclude={"numbers", "seq"}) for message in sent]

    assert besides_numbers(fleets[0]) == besides_numbers(fleets[1])


def test_a_part_is_the_same_when_asked_again_and_after_a_restart_and_for_a_new_coordinator():
    fleet = Recorded(spec_with(), streams()).steps(200)
    agent = fleet.agent()
    recipe, again = agent.noised.sum.recipe, fleet.simulation.new_agent("d1", agent.checkpoint())
    first = agent.noised.numbers(SUBJECT, recipe)
    assert again.noised.news()[SUBJECT] == first.samples == (0, 120)
    again.outbox.epoch += 1
    assert again.noised.news()[SUBJECT] == (120, 120)
    for summand in agent.noised, again.noised:
        assert summand.numbers(SUBJECT, recipe).numbers.tolist() == first.numbers.tolist()


@pytest.mark.parametrize("changed", [{"epsilon": 9}, {"data": {"ranges": RANGES | {"y": (0, 30)}}}])
def test_other_terms_drop_the_blocks_and_noise_no_row_again(changed):
    fleet = Recorded(spec_with(), streams()).steps(100)
    old = fleet.agent()
    new = fleet.simulation.new_agent("d1", old.checkpoint(), spec_with(**changed))
    state = new.noised.state()
    assert (state.open.labels, state.noised.labels, state.draws, state.uncounted) == (0, 0, 2, 100)
    with pytest.raises(BadInvitation, match="another budget"):
        new.noised.numbers(SUBJECT, old.noised.sum.recipe)


def test_a_row_counts_once_whatever_comes_again():
    fleet = Recorded(spec_with({"time": "t"}), streams())
    agent = fleet.agent()
    made = [agent.observe([1.0, 2.0], time) for time in (10, 11, 11, 5, None, 12)]
    waiting_on_disk = made[1].own_x
    for one in [*made[:5], made[0]]:
        agent.learn(one, 99.0)
    assert agent.noised.state().open.labels == 2

    agent, made[1].own_x = fleet.simulation.new_agent("d1", agent.checkpoint()), waiting_on_disk
    for one in made[1], made[5], agent.observe([1.0, 2.0], 12):
        agent.learn(one, 3.0)
    assert agent.noised.state().open.labels == 3


def test_the_exit_holds_back_what_is_not_listed_and_leaves_no_gap():
    outbox = Recorded(spec_with(), streams()).agent().outbox
    first = outbox.make(m.Heartbeat, loss=1.0, borrowed=3, rows=7)
    assert (first.loss, first.borrowed, first.rows) == (None, None, 7)
    part = {"group": 1, "part": 1, "samples": (30, 30), "numbers": b"1234"}
    for message in (
        outbox.report(m.Drift, 1, m.Reason(test="error")),
        outbox.make(
            m.Update, cluster=1, round=1, base=1, delta={}, span=m.Span(first=0, last=0, count=1)
        ),
        outbox.make(m.Part, subject=Subject("normal"), **part),
    ):
        outbox.send(message)
        outbox.ask(message)
        assert not outbox.queue and not outbox.open(type(message))
    assert outbox.make(m.Offline).seq == first.seq + 1


def test_each_message_and_field_is_classed_for_a_budget():
    """Whoever adds one enters it here, or in the exit and on the privacy page."""
    never = {m.Errors, m.Drift, m.Stable, m.Join, m.Found, m.Fetch, m.Request, m.Update, m.Abstain}
    assert set(m.UP.values()) - UNDER_A_BUDGET.keys() == never
    withheld = {
        kind: left
        for kind, names in UNDER_A_BUDGET.items()
        if (left := names ^ kind.model_fields.keys() - m.Up.model_fields.keys())
    }
    assert withheld == {
        m.Hello: {"cluster"},
        m.Part: {"span", "scores"},
        m.Heartbeat: {"cluster", "version", "loss", "offered", "uncounted", "borrowed"},
    }
    assert all(names <= UNDER_A_BUDGET[kind] for kind, names in WHILE_WITHHOLDING.items())


@pytest.mark.parametrize(
    "spec",
    [
        spec_with({"ranges": {}}, policy={"name": "local"}),
        spec_with({"target": "", "task": None, "ranges": {}}),
    ],
    ids=["local", "no target"],
)
def test_a_fleet_that_learns_nothing_together_sends_no_sum(spec):
    fleet = Recorded(spec, streams(rows=250))
    fleet.run()
    assert {type(message) for _, message in fleet.sent} == {m.Hello, m.Heartbeat, m.Health}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"data": {"ranges": {"a": (0, 1)}}}, "needs data.ranges for 'b', 'y'"),
        ({"data": {"horizon": 3}}, "data.horizon"),
        ({"data": {"kinds": {"a": "counter"}}}, "the counter 'a'"),
        ({"policy": {"name": "global"}}, "global shares weights"),
        (
            {
                "data": {
                    "ranges": {"a": (0, 1), "y": (0, 1)},
                    "categories": {"b": list(map(str, range(200)))},
                }
            },
            "there are 201",
        ),
        ({"epsilon": 0}, "epsilon"),
    ],
)
def test_what_a_budget_cannot_cover_is_refused_by_name(keys, words):
    with pytest.raises(ValidationError, match=words):
        spec_with(**keys)


@pytest.mark.parametrize(
    ("demand", "offer", "met"),
    [
        ({}, {}, True),
        ({"mask_weights": True}, {}, False),
        ({"mask_weights": True}, {"mask_weights": True}, True),
        ({"mask_weights": True}, {"epsilon": 8}, True),
        ({"epsilon": 4}, {"mask_weights": True}, False),
        ({"epsilon": 4}, {"epsilon": 8}, False),
        ({"epsilon": 4}, {"epsilon": 4}, True),
        ({"epsilon": 4}, {"epsilon": 1, "delta": 1e-5}, False),
        ({"epsilon": 4, "delta": 1e-5}, {"epsilon": 1}, True),
    ],
)
def test_which_offers_meet_a_demand(demand, offer, met):
    assert (PrivacySpec(**demand).unmet_by(PrivacySpec(**offer)) is None) == met
