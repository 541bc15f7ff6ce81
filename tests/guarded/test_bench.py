"""The benchmark on real logs judges alarms and clusters fairly."""

import numpy as np
import pytest

from driftbus_lab.bench.real.clusters import matches
from driftbus_lab.plan import Record, Trace


@pytest.mark.parametrize(
    ("last", "live", "expected"),
    [
        ((4, 4, 2), [2, 4], True),
        ((4, 2, 2), [2, 4], False),
        ((4, 4, 4), [4], False),
        ((4, 4, -1), [4], False),
        ((4, 4, 2), [2, 3, 4], False),
    ],
)
def test_each_plant_must_have_one_cluster_of_its_own(last, live, expected):
    plants = {"a": "north", "b": "north", "c": "south"}
    traces = {
        device: Trace(np.zeros(2), np.zeros(2), np.array([cluster, -1]))
        for device, cluster in zip(plants, last, strict=True)
    }
    assert matches(Record(traces, [], [], live), plants) == expected
