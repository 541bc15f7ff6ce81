"""The audit sees what the coordinator sees, and its attempts work where nothing protects."""

import numpy as np
import pytest

from driftbus_lab.bench.privacy import attempts, traffic


@pytest.fixture(scope="module")
def fleet():
    return traffic.RecordedFleet(traffic.generated_logs(0), devices=6, labels=32, seed=0)


def test_the_first_opened_sum_is_that_of_the_true_samples(fleet):
    first = fleet.sums()[0]
    samples = np.vstack([fleet.rows[d][: one.total, -1] for d, one in first.samples.items()])
    expected = attempts.numbers_by_sample(first.recipe, samples).sum(axis=0)
    assert len(samples) >= 30 and first.numbers == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "attempt", [attempts.one_part, attempts.each_sum, attempts.differences, attempts.founding]
)
def test_samples_come_back_only_without_the_protection(fleet, attempt):
    (found, chance), (control, _) = (fleet.score(attempt(fleet, on)) for on in (True, False))
    assert found <= chance + 0.01 and control > 0.1
