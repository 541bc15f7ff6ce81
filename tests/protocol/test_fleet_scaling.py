"""The fleet's scaling follows its members through masked sums, but no single one of them."""

import numpy as np
import pytest

from driftbus_agent.policies.local import Local
from driftbus_shared.messages import Reason
from tests.protocol.kit import Hub, Wire, make_spec

REGRESSION = {"features": ["a", "b"], "target": "y", "task": "regression"}


class Fleet(Wire):
    """Devices d0, d1 and so on, which are given whole blocks of rows between two ticks."""

    def __init__(self, size, **changes):
        super().__init__(Hub(make_spec(**changes)), *(f"d{n}" for n in range(size)))

    @property
    def scaling(self):
        return self.hub.core.fleet.scaling

    def play(self, rows, b, blocks=1, label=None):
        """`b(rng, n)` is device n's reading or None, and `label(rng, n)` its label or None."""
        for _ in range(blocks):
            for n, agent in enumerate(self.agents.values()):
                for _ in range(rows):
                    if (reading := b(self._rng, n)) is not None:
                        made = agent.observe([self._rng.normal(), float(reading)])
                        if label and (y := label(self._rng, n)) is not None:
                            agent.learn(made, y)
            self.hub.now += 10
            self.feed(2, "nobody")


def healthy(rng, n):
    return rng.normal(3.6, 0.3)


def broken(culprits, share=0.1):
    return lambda rng, n: 65535 if n < culprits and rng.random() < share else healthy(rng, n)


def test_the_floor_is_the_sums_and_rows_need_no_label():
    fleet = Fleet(6)
    fleet.play(4, healthy)
    assert fleet.scaling is None
    fleet.play(2, healthy)
    assert fleet.scaling.mean[1] == pytest.approx(3.6, abs=0.2)
    assert fleet.scaling.scale[1] == pytest.approx(0.3, rel=0.4)
    before = fleet.scaling
    fleet.hub.restart()
    assert fleet.scaling == before


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(("mean", "spread"), [(5e-12, 1e-12), (-512, 0.1), (3e24, 1e24)])
def test_the_first_sum_takes_columns_of_any_size(size, mean, spread):
    fleet = Fleet(size)
    fleet.play(100, lambda rng, n: rng.normal(mean, spread), blocks=2)
    assert fleet.scaling.mean[1] == pytest.approx(mean, abs=spread / 2)
    assert fleet.scaling.scale[1] == pytest.approx(spread, rel=0.3)


def test_the_target_waits_for_thirty_labels_in_the_sum():
    fleet = Fleet(5, data=REGRESSION)
    fleet.play(100, healthy)
    fleet.play(5, healthy, label=lambda rng, n: rng.normal(512, 4))
    assert fleet.scaling is None
    fleet.play(1, healthy, label=lambda rng, n: rng.normal(512, 4))
    assert fleet.scaling.target_mean == pytest.approx(512, abs=3)


def test_the_only_device_with_labels_needs_thirty_of_its_own():
    fleet = Fleet(4, data=REGRESSION)
    fleet.play(29, healthy, label=lambda rng, n: None if n else rng.normal(512, 4))
    assert fleet.scaling is None
    fleet.play(10, healthy, label=lambda rng, n: None if n else rng.normal(512, 4))
    assert fleet.scaling.target_mean == pytest.approx(512, abs=3)


@pytest.mark.parametrize("share", [0.1, 1.0], ids=["now and then", "always"])
@pytest.mark.parametrize(("size", "culprits"), [(2, 1), (3, 1), (4, 1), (10, 2)])
def test_members_that_send_65535_do_bounded_harm_however_many_sums_follow(size, culprits, share):
    fleet = Fleet(size)
    fleet.play(40, healthy, blocks=2)
    for rows in (50, 100, 200, 400, 800):
        fleet.play(rows, broken(culprits, share))
        assert 0.2 < fleet.scaling.scale[1] < 1.2 and abs(fleet.scaling.mean[1] - 3.6) < 1.2


@pytest.mark.parametrize("size", [3, 6])
def test_the_harm_of_a_member_that_was_broken_in_the_first_sum_passes(size):
    """The bounds narrow until healthy spreads count as wide, which may leave the broken member
    some 12 of those. Its share of the variance falls with the fleet's size."""
    fleet = Fleet(size)
    fleet.play(40, broken(1, 0.3))
    assert fleet.scaling.scale[1] > 1000
    fleet.play(40, broken(1, 0.3), blocks=40)
    assert 0.2 < fleet.scaling.scale[1] < 3 * (3 / size) ** 0.5


@pytest.mark.parametrize(
    ("size", "jitter", "movers"), [(4, 0, 1), (4, 0, 4), (4, 0.01, 2), (4, 0.01, 4), (1, 0.01, 1)]
)
def test_a_fleet_that_began_parked_gets_its_scaling_once_it_moves(size, jitter, movers):
    fleet = Fleet(size)
    fleet.play(100, lambda rng, n: rng.normal(0, jitter), blocks=3)
    fleet.play(100, lambda rng, n: rng.normal(*(50, 20) if n < movers else (0, jitter)), blocks=5)
    assert 12 < fleet.scaling.scale[1] < 40


def test_one_sum_moves_it_only_so_far():
    fleet = Fleet(4)
    fleet.play(100, healthy)
    fleet.play(100, lambda rng, n: rng.normal(0, 1e6))
    assert 0.3 < fleet.scaling.scale[1] < 1.5


def test_a_failed_sensors_stand_ins_are_left_out():
    fleet = Fleet(3)
    fleet.play(100, lambda rng, n: rng.normal(100, 10) if n else np.nan, blocks=2)
    assert fleet.scaling.mean[1] == pytest.approx(100, abs=3) and fleet.scaling.scale[1] < 13


def clustered(*sizes):
    """Cluster k's members read about 100 k. They stay where they are put."""
    fleet = Wire(Hub(make_spec()), *(f"d{n}" for n in range(sum(sizes))), policy=Local)
    homes = dict(
        zip(fleet.agents, np.repeat(range(1, len(sizes) + 1), sizes).tolist(), strict=True)
    )

    def play(rows):
        for name, home in homes.items():
            agent = fleet.agents[name]
            for a, b in fleet._rng.normal([0, 100 * home], [1, 5], (rows, 2)).tolist():
                agent.learn(agent.observe([a, b]), float(a > 0))
        fleet.wait(3)

    play(40)
    for name, home in homes.items():
        member, why = fleet.agents[name].membership, Reason(test="placed")
        member.refresh(), fleet.carry()
        member.join(home, 40, why) if home in member.cache.models else member.found(40, why)
        fleet.carry()
    for _ in range(4):
        play(110)
    return [fleet.hub.core.fleet.current(one) for one in fleet.hub.state.clusters.values()]


@pytest.mark.parametrize(
    ("sizes", "own"),
    [((3, 3), [1, 2]), ((3, 2), [1]), ((3, 1), []), ((4, 3, 1), [1])],
    ids=["both", "not a pair", "not beside a lone device", "all but the smallest"],
)
def test_a_cluster_gets_its_own_scaling_unless_that_would_show_a_device(sizes, own):
    for version in clustered(*sizes):
        scaling = version.model.scaling
        if version.cluster in own:
            assert scaling.mean[1] == pytest.approx(100 * version.cluster, abs=3)
            assert scaling.scale[1] < 7 and not version.foreign_scaling
        else:
            assert scaling.scale[1] > 25 and version.foreign_scaling


@pytest.mark.parametrize(("size", "tells"), [(1, True), (2, True), (3, False)])
def test_only_a_founder_with_no_one_to_hide_among_goes_ahead_without_a_sum(size, tells):
    fleet = Fleet(size, policy={"name": "global"})
    fleet.feed(31, "d0")
    assert fleet.scaling is None and bool(fleet.hub.state.clusters) == tells
