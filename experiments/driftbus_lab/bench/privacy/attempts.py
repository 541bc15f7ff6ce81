"""The attempts of a coordinator that follows the protocol, and reads all that it gets.

Each guesses from the traffic alone. Unless `protected`, it is a control: it gets what the same
devices would have sent without one protection, made here from their true samples.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.trainer import Trainer
from driftbus_lab.bench.privacy.fitting import Clue, fit, pursue, standard
from driftbus_lab.bench.privacy.traffic import EVERY, Guess, Opened, RecordedFleet
from driftbus_shared import messages as m
from driftbus_shared import shared_model
from driftbus_shared.masked_sums import Samples
from driftbus_shared.model import Array, Model
from driftbus_shared.shared_model.fitting import factors

_FEW = 2
"""Samples, where a control has no floor."""
_OPEN_SHARE = 3.0
"""Takes the place of `shared_model.SHARE` in a control."""
_UPDATES = 6


def one_part(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    """The parts of the first sum, which have the fewest samples."""
    for one in fleet.sums()[:1]:
        for device, part in one.parts.items():
            if count := one.samples[device].total:
                truth = fleet.rows[device][: one.labels[device]]
                numbers = part if protected else _numbers(one.recipe, truth)
                yield Guess(_fit_sum(fleet, one.recipe, numbers, count), truth)


def each_sum(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    for one in fleet.sums() if protected else _without_share(fleet, 1):
        yield Guess(_fit_sum(fleet, one.recipe, one.numbers, _count(one)), _truth(fleet, [one]))


def all_sums(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    """The parts' counts show which samples two sums have in common."""
    sums = fleet.sums() if protected else _without_share(fleet, 2)
    seen, places, clues = Counter[str](), dict[tuple[str, int], int](), []
    for one in sums:
        seen.update({device: samples.new for device, samples in one.samples.items()})
        own = [(d, seen[d] - back) for d, s in one.samples.items() for back in range(s.total)]
        at = np.array([places.setdefault(sample, len(places)) for sample in own])
        clues.append(Clue(partial(numbers_by_sample, one.recipe), at, one.numbers))
    if sums:
        yield Guess(fit(clues, sums[-1].recipe.base.scaling, fleet.rng), _truth(fleet, sums))


def differences(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    """Samples that fit one sum stand in for it under the next one's recipe, and are subtracted.
    Under the same recipe, that is the plain difference."""
    sums = fleet.sums()
    if not protected:
        sums = [later for one in sums[:1] for later in (one, _with_few_more(fleet, one))]
    for old, new in itertools.pairwise(sums):
        if old.samples.keys() <= new.samples.keys() and _count(new) > _count(old):
            known = _fit_sum(fleet, old.recipe, old.numbers, _count(old))
            rest = new.numbers - numbers_by_sample(new.recipe, known).sum(axis=0)
            truth = [fleet.rows[d][old.labels.get(d, 0) : last] for d, last in new.labels.items()]
            samples = _fit_sum(fleet, new.recipe, rest, _count(new) - _count(old))
            yield Guess(samples, np.vstack(truth))


def founding(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    """Samples that have the model's means and spreads, and that it predicts without error."""
    for device, message, _ in fleet.sent:
        if isinstance(message, m.Found):
            model, truth = message.model, _spanned(fleet, device, message.span)
            if not protected:
                model, truth = _trained(fleet, truth[:_FEW]), truth[:_FEW]
            count = message.span.count if protected else _FEW
            total = count * np.repeat([0, 1, 0], [truth.shape[2], truth.shape[2], 1])
            clue = Clue(partial(_founding_terms, model), np.arange(count), total)
            yield Guess(fit([clue], model.scaling, fleet.rng), truth)


def updates(fleet: RecordedFleet, protected: bool) -> Iterator[Guess]:
    """Inputs whose gradients at an update's base make up that update, as in Zhu and others, "Deep
    Leakage from Gradients" (2019). Adam hides the errors' sizes, so the base gives the labels."""
    versions = fleet.versions()
    sent = [(device, one) for device, one, _ in fleet.sent if isinstance(one, m.Update)]
    for device, update in sent[:_UPDATES]:
        base, truth = versions[update.cluster, update.base], _spanned(fleet, device, update.span)
        (mean, scale), count = standard(base.scaling), update.span.count
        layers, gradients = range(len(update.delta) // 2), partial(_gradients, base)
        step = np.concatenate([update.delta[f"{p}{n}"] for n in layers for p in "wb"], None)
        if not protected:
            count, truth = _FEW, truth[:_FEW]
            z = (truth[:, -1] - mean) / scale
            step = (z[:, -1] - _forward(base, z[:, :-1])[-1][:, 0]) @ gradients(z[:, :-1])
        z, errors = pursue(gradients, step, (count, len(mean) - 1), fleet.rng)
        labels = _forward(base, z)[-1][:, 0] + (0 if protected else errors)
        yield Guess(mean + scale * np.column_stack([z, labels]), truth)


ON_SUMS = {
    "one member's part": (one_part, "no masks"),
    "each sum": (each_sum, f"a share of {_OPEN_SHARE:g}"),
    "all sums together": (all_sums, f"a share of {_OPEN_SHARE:g}"),
    "differences of sums": (differences, f"the same features, {_FEW} new samples"),
}
ON_WEIGHTS = {
    "a founding": (founding, f"{_FEW} samples, an exact scaling"),
    "successive updates": (updates, f"{_FEW} samples, one plain gradient"),
}
FLEETS = ((12, 60, ON_SUMS), (3, 250, ON_WEIGHTS))
"""The devices, the labels of each, and the attempts on such a fleet."""


def numbers_by_sample(recipe: shared_model.Recipe, samples: Array) -> Array:
    """The rows whose sum is `shared_model.numbers`, but for what a coordinator cannot know: a
    member's steady offset, and which of its columns stand still."""
    without_offset = recipe.model_copy(
        update={"base": recipe.base.model_copy(update={"labels": 0})}
    )
    features, sizes, weights, pulls = factors(without_offset, samples[:, :-1], samples[:, -1])
    rows, columns = np.triu_indices(recipe.features)
    gram = features[:, rows] * features[:, columns] * weights[:, None]
    return np.column_stack([np.ones(len(samples)), sizes, gram, features * pulls])


def _numbers(recipe: shared_model.Recipe, truth: Array) -> Array:
    return shared_model.numbers(recipe, truth[:, -1, :-1], truth[:, -1, -1])


def _fit_sum(fleet: RecordedFleet, recipe: shared_model.Recipe, total: Array, count: int) -> Array:
    clue = Clue(partial(numbers_by_sample, recipe), np.arange(count), total)
    return fit([clue], recipe.base.scaling, fleet.rng)


def _count(one: Opened) -> int:
    return sum(samples.total for samples in one.samples.values())


def _truth(fleet: RecordedFleet, sums: Sequence[Opened]) -> Array:
    labels = {device: count for one in sums for device, count in one.labels.items()}
    return np.vstack([fleet.rows[device][:count] for device, count in labels.items()])


def _spanned(fleet: RecordedFleet, device: str, span: m.Span) -> Array:
    return fleet.rows[device][span.first // EVERY : span.last // EVERY + 1]


def _without_share(fleet: RecordedFleet, count: int) -> list[Opened]:
    """The first sums, with more features."""
    sums = []
    for seed, one in enumerate(fleet.sums()[:count]):
        base, new = one.recipe.base, sum(samples.new for samples in one.samples.values())
        room = round(new * _OPEN_SHARE / shared_model.SHARE)
        recipe = shared_model.make_recipe(fleet.spec, None, base.scaling, seed, room)
        sums.append(one._replace(recipe=recipe, numbers=_numbers(recipe, _truth(fleet, [one]))))
    return sums


def _with_few_more(fleet: RecordedFleet, one: Opened) -> Opened:
    """The next sum, if it had the same recipe and no floor."""
    device, last = next(iter(one.labels.items()))
    return one._replace(
        numbers=one.numbers + _numbers(one.recipe, fleet.rows[device][last : last + _FEW]),
        samples=one.samples | {device: Samples(_FEW, one.samples[device].total + _FEW)},
        labels=one.labels | {device: last + _FEW},
    )


def _trained(fleet: RecordedFleet, truth: Array) -> Model:
    trainer = Trainer.fresh(fleet.spec, load_backend("numpy", fleet.spec), fleet.rng, None)
    trainer.shared = False
    for index, sample in enumerate(truth[:, -1]):
        trainer.add(Sample(index, sample[:-1], sample[-1]))
    trainer.flush()
    trainer.rehearse(200)
    return trainer.learner.model()


def _forward(model: Model, z: Array) -> list[Array]:
    """What enters each layer of the default network, and last its result. All are scaled."""
    values, layers = [z], len(model.weights) // 2
    for n in range(layers):
        sums = values[-1] @ model.weights[f"w{n}"] + model.weights[f"b{n}"]
        values.append(sums.clip(0) if n < layers - 1 else sums)
    return values


def _founding_terms(model: Model, samples: Array) -> Array:
    mean, scale = standard(model.scaling)
    z = (samples - mean) / scale
    return np.hstack([z, z * z, abs(_forward(model, z[:, :-1])[-1] - z[:, -1:])])


def _gradients(model: Model, z: Array) -> Array:
    """Of the network's result by its weights, a row for each sample."""
    back, pieces = np.ones((len(z), 1)), list[Array]()
    for n, units in reversed(list(enumerate(_forward(model, z)[:-1]))):
        pieces[:0] = (units[:, :, None] * back[:, None]).reshape(len(z), -1), back
        back = back @ model.weights[f"w{n}"].T * (units > 0)
    return np.hstack(pieces)
