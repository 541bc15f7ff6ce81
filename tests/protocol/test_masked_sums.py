"""Masked sums between real cores, with a kind whose sums show whose samples they hold."""

from tests.protocol.sums_kit import CountingFleet


def test_a_sum_opens_in_one_tick_once_the_group_has_thirty_new_samples():
    fleet = CountingFleet(4)
    fleet.give(7)
    fleet.wait(5)
    assert fleet.sums == []
    fleet.give(2, "d3")
    fleet.wait(0.5)
    assert fleet.sums == [{"d0": 7, "d1": 7, "d2": 7, "d3": 9}]
    fleet.wait(60)
    assert len(fleet.sums) == 1
