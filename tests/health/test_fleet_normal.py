"""What is normal in the fleet, from masked sums."""

import numpy as np
import pytest

from driftbus_agent.monitor.monitor import Monitor
from driftbus_agent.monitor.statistics import NAMES, STEP
from driftbus_coordinator.core.records import QUARANTINED
from driftbus_shared import codec, normal_sum
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import BadInvitation
from tests.protocol.kit import Puppet, make_spec, read
from tests.protocol.test_fleet_scaling import Fleet

MONITORED = {"data": {"features": ["a", "b"]}, "model": {}, "policy": {}}


def pool_for(hub, name):
    return read(Puppet(hub, name).send(m.Health, fleet_normal=0), m.FleetNormal)


def held(fleet):
    return fleet.agents["d0"].monitor.state().fleet.normals[0]


@pytest.mark.parametrize("size", [2, 3])
def test_it_is_pooled_from_two_devices_on_and_sent_to_those_that_lack_it(size):
    fleet = Fleet(size, **MONITORED)
    fleet.play(100, lambda rng, n: rng.normal(10, 2), blocks=4)
    fleet.hub.restart()
    (pool,) = pool_for(fleet.hub, "new")
    (normal,) = pool.normals
    assert normal.relations.variance**0.5 == pytest.approx([1, 2], rel=0.15)
    assert normal.levels.mean == pytest.approx([0, 10], abs=0.4)
    assert normal.levels.count.tolist() == [size, size]
    assert normal.peaks.mean.reshape(len(NAMES), 2)[STEP] == pytest.approx(1.06, rel=0.1)
    assert not read(
        Puppet(fleet.hub, "z").send(m.Heartbeat, fleet_normal=pool.serial), m.FleetNormal
    )


def test_a_row_whose_label_comes_late_counts_as_one_sample():
    monitor, rng, waiting = Monitor(make_spec()), np.random.default_rng(0), []
    for index in range(400):
        waiting.append(monitor.observe(index, rng.normal(size=2).tolist(), None))
        if len(waiting) > 5:
            monitor.label(waiting.pop(0), float(rng.integers(2)))
    assert 200 < monitor.normal_rows(1).total <= 400


def test_one_device_is_sent_no_pool():
    fleet = Fleet(1, **MONITORED)
    fleet.play(100, lambda rng, n: rng.normal(), blocks=4)
    assert fleet.agents["d0"].monitor.alone


@pytest.mark.parametrize(("unit", "base"), [(1e-12, 0), (1, 10_000), (1e7, 0)])
def test_relations_are_those_within_the_devices_and_levels_those_between_them(unit, base):
    fleet, rng = Fleet(8, **MONITORED), np.random.default_rng(1)
    for _ in range(4):
        for n, agent in enumerate(fleet.agents.values()):
            for a, noise in rng.normal(size=(100, 2)).tolist():
                agent.observe([a + 2 * n, unit * (base - 0.8 * a + 0.6 * noise + 2 * n)])
        fleet.play(0, None)
    relations, levels = held(fleet).relations, held(fleet).levels
    assert relations.covariance / np.outer([1, unit], [1, unit]) == pytest.approx(
        np.array([[1, -0.8], [-0.8, 1]]), abs=0.15
    )
    assert levels.mean / [1, unit] == pytest.approx([7, base + 7], abs=1.2)
    assert levels.covariance / np.outer([1, unit], [1, unit]) == pytest.approx(21, rel=0.3)


@pytest.mark.parametrize("sound_rows", [0, 200], ids=["from the start", "later"])
def test_a_broken_member_widens_the_pool_only_so_far(sound_rows):
    fleet = Fleet(4, **MONITORED)
    fleet.play(sound_rows, lambda rng, n: rng.normal())
    fleet.play(100, lambda rng, n: rng.normal(0, 20_000 if n == 3 else 1), blocks=12)
    assert 0.9 < held(fleet).relations.variance[1] ** 0.5 < 4


def test_a_quarantined_member_is_out_of_it_with_the_next_sum():
    fleet = Fleet(4, **MONITORED)
    fleet.play(100, lambda rng, n: rng.normal(0, 3 if n == 3 else 1), blocks=6)
    assert held(fleet).relations.variance[1] > 2
    fleet.hub.core.fleet.put(QUARANTINED, "d3", {"time": 0.0, "note": None})
    fleet.play(100, lambda rng, n: rng.normal(), blocks=2)
    assert held(fleet).relations.variance[1] == pytest.approx(1, abs=0.2)


def terms_for(*columns):
    references = np.zeros(normal_sum.references_of(len(columns)))
    groups = [normal_sum.GroupTerms(columns=columns, references=references)]
    return normal_sum.Terms(groups=groups, rows=100)


@pytest.mark.parametrize("seed", range(5))
def test_any_numbers_give_a_pool_that_a_monitor_can_use(seed):
    terms, rng = terms_for("a", "b", "c"), np.random.default_rng(seed)
    recipe = normal_sum.recipe(terms)
    total = rng.uniform(-1, 1, recipe.length) * (256 * recipe.bound) ** rng.random(recipe.length)
    (opened,) = normal_sum.opened(total, terms, 100)
    sent = m.FleetNormal(epoch=1, serial=1, normals=[opened.normal])
    (normal,) = codec.decode(codec.encode(sent), m.FleetNormal).normals
    assert np.linalg.eigvalsh(normal.relations.covariance).min() > -1e-9


def test_a_device_declines_terms_for_other_columns():
    fleet = Fleet(1, **MONITORED)
    with pytest.raises(BadInvitation, match="columns"):
        normal_sum.numbers(fleet.agents["d0"].monitor.normals(), terms_for("a"), 1, alone=False)
