"""A finite value is believed, unless the spec's ranges say otherwise."""

import numpy as np
import pytest

from driftbus_agent import Device
from driftbus_agent.features.encoder import Encoder
from driftbus_agent.features.model_input import InputBuilder
from driftbus_shared.spec import DataSpec

REGRESSION = {"features": ("x",), "target": "y", "task": "regression"}


def readings(count=600, seed=0):
    return np.random.default_rng(seed).normal(50, 5, count).tolist()


def encode(values, **keys):
    """The values as a model's input and as labels, and the counts of what could not be used."""
    data = DataSpec(**REGRESSION, **keys)
    encoder, builder = Encoder(data), InputBuilder(data)
    x = np.array([builder.build(encoder.readings({"x": value}), None)[0] for value in values])
    return x, [encoder.label(value) for value in values], encoder.counts


@pytest.mark.parametrize(
    "values",
    [
        [2.0**power for power in range(12, 17)] * 20,
        [800.0] * 500 + [2000.0] * 3000,
        ([0.0] * 40 + [5000.0]) * 5,
        [*readings(200), 65535.0, -9999.0, *readings(200)],
    ],
    ids=["powers of two", "set point", "pulses", "like error codes"],
)
def test_every_finite_value_is_believed(values):
    x, y, counts = encode(values)
    assert x.tolist() == y == values
    assert counts.imputed == counts.out_of_range_labels == 0


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan, None, "error"])
def test_what_is_no_number_is_stood_in_for_and_is_no_label(bad):
    values = readings()
    values[5::7] = [bad] * len(values[5::7])
    x, y, counts = encode(values)
    assert x.min() > 25 and x.max() < 75
    assert counts.missing == y.count(None) == len(values[5::7])


def test_a_range_says_what_is_a_fault():
    values = [*readings(200), 65535.0, -1.0, 100.0]
    x, _, counts = encode(values, ranges={"x": (0, 100), "y": (0, 100)})
    assert x[-1] == 100 and x[-3:-1] == pytest.approx([50, 50], abs=10)
    assert counts.out_of_range == counts.out_of_range_labels == 2


def test_a_gap_is_filled_by_the_last_value_only_if_the_signal_is_smooth():
    smooth = [*np.linspace(0, 100, 500).tolist(), None]
    assert encode(smooth)[0][-1] == pytest.approx(100, abs=1)
    assert encode([*readings(), 65.0, None])[0][-1] == pytest.approx(50, abs=3)


def test_encoding_is_causal():
    values = [*readings(50), None, 1e6, *readings(50), None, 2e4]
    whole = encode(values)[0]
    for end in (10, 51, 52, 103):
        assert (encode(values[:end])[0] == whole[:end]).all()


def test_a_label_without_any_reading_is_not_learned():
    device, twin = Device.standalone(["a", "b"]), Device.standalone(["a", "b"])
    for a in readings(200):
        for one in (device, twin):
            one.learn_one({"a": a, "b": 1.0}, 2 * a)
    for _ in range(100):
        answer = device.answer({"a": None, "b": None})
        assert device.label(answer.id, -500.0) == "unusable"
    assert device.predict_one({"a": 50.0, "b": 1.0}) == twin.predict_one({"a": 50.0, "b": 1.0})


def test_words_become_positions():
    data = DataSpec(
        features=("gear", "flow"),
        target="state",
        task="multiclass",
        classes=("OK", "1", "None"),
        categories={"gear": ("N", "D")},
    )
    encoder, builder = Encoder(data), InputBuilder(data)

    def inputs(record):
        return builder.build(encoder.readings(record), None).tolist()

    assert inputs({"Gear ": "d", "flow": "24,77g/s"}) == [0, 1, 24.77]
    assert inputs({"gear": "R", "flow": 25}) == [0, 0, 25]
    labels = [encoder.label(value) for value in (" ok", 1.0, "1.0", "None", "new", "", None)]
    assert labels == [0, 1, 1, 2, None, None, None]
    counts = encoder.counts
    assert (counts.unknown_categories, counts.unknown_labels, counts.unlabelled) == (1, 1, 2)
    assert encoder.spell(0.0) == "OK"


def test_a_category_is_not_taken_for_the_number_that_it_resembles():
    data = DataSpec(**REGRESSION, categories={"x": ("1.1", "2")})
    encoder, builder = Encoder(data), InputBuilder(data)
    found = [encoder.readings({"x": cell})[0] for cell in ("1.1", 1.1, "2.0", "1.10")]
    assert found == [0, 0, 1, 2]
    assert [list(builder.build([one], None)) for one in found] == [[1, 0], [1, 0], [0, 1], [0, 0]]
    assert encoder.counts.unknown_categories == 1


def test_booleans_are_the_classes_0_and_1():
    encoder = Encoder(DataSpec(features=("x",), target="y", task="binary", classes=("0", "1")))
    assert [encoder.label(value) for value in (True, np.False_, "TRUE")] == [1, 0, 1]
