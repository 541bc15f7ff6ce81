"""The shared model's mathematics, and which of a device's labels go into it."""

import tracemalloc

import numpy as np
import pytest

from driftbus_agent.learning.label_memory import LabelMemory
from driftbus_agent.learning.samples import Sample
from driftbus_shared import codec, shared_model
from driftbus_shared.outputs import answers
from driftbus_shared.shared_model import MEMORY, SHARE, make_recipe, numbers, solve
from driftbus_shared.spec import DataSpec, FleetSpec, Scaling

SCALING = Scaling(mean=(0, 0), scale=(1.15, 1.15), target_mean=0.6, target_scale=0.9)
CLASSES = {"regression": (), "binary": ("a", "b"), "multiclass": ("a", "b", "c")}


def spec_of(task="regression", inputs=2):
    names = tuple(f"x{n}" for n in range(inputs))
    return FleetSpec(
        fleet="f", data=DataSpec(features=names, target="y", task=task, classes=CLASSES[task])
    )


def curved(count, seed=0, task="regression"):
    x = np.random.default_rng(seed).uniform(-2, 2, (count, 2))
    y = np.sin(1.5 * x[:, 0]) + x[:, 1] ** 2 / 2
    edges = {"binary": [0.6], "multiclass": [0.2, 1.0]}.get(task)
    return x, np.digitize(y, edges).astype(float) if edges else y


def grown(counts, task="regression"):
    """With a generation at each of `counts` labels. Its recipe goes over the wire."""
    (x, y), model = curved(counts[-1], task=task), None
    for before, count in zip((0, *counts), counts, strict=False):
        recipe = make_recipe(spec_of(task), model, SCALING, count, count - before)
        sent = codec.decode(codec.encode(recipe), shared_model.Recipe)
        model = solve(recipe, [numbers(sent, x[:count], y[:count])])
    return model


def error(model):
    x, y = curved(1000, 99, model.task)
    given = answers(model.task, model.predict(x))
    return np.mean(abs(given - y) if model.task == "regression" else given != y)


@pytest.mark.parametrize("task", CLASSES)
@pytest.mark.parametrize("inputs", [1, 2, 7, 200])
def test_a_sum_holds_at_most_a_quarter_of_its_new_samples_numbers(task, inputs):
    spec, scaling = spec_of(task, inputs), Scaling(mean=(0,) * inputs, scale=(1,) * inputs)
    for new in shared_model.fewest_labels(spec.data), 77, 5000:
        recipe = make_recipe(spec, None, scaling, new, new)
        part = numbers(recipe, np.full((MEMORY, inputs), 1e30), np.ones(MEMORY))
        assert len(part) == recipe.length <= SHARE * recipe.new_labels * (inputs + 1)
        assert 30 <= recipe.new_labels <= new and abs(part).max() <= shared_model.LARGEST_NUMBER
    assert SHARE == 0.25


@pytest.mark.parametrize("task", CLASSES)
def test_small_generations_build_on_each_other_with_a_bounded_number_of_units(task):
    first, young, old = (grown(range(30, end + 1, 30), task) for end in (30, 480, 2040))
    assert error(young) < 0.6 * error(first) and error(old) < 0.3 * error(first)
    assert len(old.weights) == 128


def test_a_part_from_a_full_memory_never_holds_every_samples_terms():
    recipe = make_recipe(spec_of(), grown(range(200, 2001, 200)), SCALING, 1, MEMORY)
    x, y = curved(MEMORY)
    tracemalloc.start()
    try:
        numbers(recipe, x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < recipe.base.terms(x).nbytes


def test_a_model_keeps_its_function_under_another_scaling():
    model, (x, _) = grown([500]), curved(50)
    other = Scaling(mean=(0.4, -0.3), scale=(1.5, 0.8), target_mean=1, target_scale=2)
    assert np.allclose(model.rescaled(other).predict(x), model.predict(x), atol=0.03)


def test_bad_sums_do_little_harm():
    model, (x, y) = grown([500, 1000]), curved(900, 1)
    recipe = make_recipe(spec_of(), model, SCALING, 1, 300)
    good = [numbers(recipe, x[n::3], y[n::3]) for n in range(3)]
    odd = numbers(recipe, x, np.random.default_rng(0).normal(0, 5, 900))
    noise = np.random.default_rng(0).uniform(-1, 1, recipe.length) * 1e6
    assert solve(recipe, [noise]) is None and solve(recipe, [0 * noise]) is None
    for bad in odd, noise:
        assert (solve(recipe, [*good, bad]).weights == solve(recipe, good).weights).all()

    pushed = good[0].copy()
    pushed[-recipe.features :] = 5000
    harmed = solve(recipe, [pushed])
    assert error(harmed) < 1
    for seed in range(4):
        recipe = make_recipe(spec_of(), harmed, SCALING, seed, 900)
        harmed = solve(recipe, [numbers(recipe, x, y)])
    assert error(harmed) < 0.05


def test_a_members_large_offset_is_kept_out():
    model, (x, y) = grown([500, 1000]), curved(900, 1)
    recipe = make_recipe(spec_of(), model, SCALING, 1, 900)
    parts = numbers(recipe, x[:400], y[:400]), numbers(recipe, x[400:], y[400:] + 3)
    assert error(solve(recipe, [sum(parts)])) < 0.2


def test_a_part_does_not_depend_on_the_digits_of_a_column_that_stands_still():
    scaling = Scaling(mean=(48, 0), scale=(48, 1), target_mean=512, target_scale=512)
    recipe, (x, y) = make_recipe(spec_of(), None, scaling, 1, 60), curved(20)
    parts = [
        numbers(recipe, np.column_stack([0 * y + place, x[:, 1]]), 0 * y + volts)
        for place, volts in [(48.137, 512.3), (48.519, 514.9)]
    ]
    assert (parts[0] == parts[1]).all()


def remembering(count, failed=()):
    memory = LabelMemory(1, lambda index: ())
    for n in range(count):
        memory.add(Sample(n, np.array([n]), n, (0,) * (n in failed)))
    return memory


def test_only_released_sound_labels_since_a_drift_are_summed():
    memory = remembering(10, failed={2, 8})
    memory.release(but=3)
    assert memory.table()[:, 1].tolist() == [0, 1, 3, 4, 5, 6] and memory.samples(4) == (2, 6)
    memory.keep_newest(3)
    assert memory.samples(0) == (0, 0)
    memory.release()
    assert memory.table()[:, 1].tolist() == [7, 9]

    memory.spent, restarted = memory.usable, remembering(0)
    restarted.resume(memory.state())
    restarted.add(Sample(10, np.array([10]), 10))
    restarted.release()
    assert restarted.table()[:, 1].tolist() == [7, 9, 10]
    assert restarted.samples(restarted.spent) == (1, 3)


def test_a_full_memory_keeps_old_labels_from_every_hour_of_the_day():
    memory = remembering(10_000)
    memory.release()
    kept = memory.table()[:, 1].astype(int)
    assert len(kept) == len(set(kept)) <= MEMORY and kept[0] < 100
    assert len(set(kept[kept < 2000] % 24)) == 24 and (np.diff(kept[-500:]) == 1).all()
