"""The thesis's section 4.1: accuracy as the class boundary rotates under trained models."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from driftbus_lab.shift import hyperplane, live_fleet, splits, training
from driftbus_lab.shift.hyperplane import Boundary
from driftbus_lab.shift.stages import Stages
from driftbus_lab.shift.training import CENTRALIZED, IID, NON_IID, Samples, Schedule
from driftbus_shared.model import Array

ANGLES = tuple(range(0, 91, 10))
FLEET = "Driftbus fleet"
SCHEDULE = Schedule(learning_rate=1e-4, batch=100, epochs=50, per_round=2)
_HIDDEN = 1000
_SVM_SAMPLES = 20_000


@dataclass(frozen=True)
class TabularSettings:
    samples: tuple[int, ...]
    noisy_features: tuple[int, ...]
    test_samples: int
    repeats: int
    seed: int


class Panel(NamedTuple):
    samples: int
    noisy_features: int


class TabularResults(NamedTuple):
    """`accuracy[panel][model]` has a row for each repeat and a column for each angle."""

    boundary: Boundary
    test_points: Array
    accuracy: dict[Panel, dict[str, Array]]


def run_tabular(settings: TabularSettings, stages: Stages) -> TabularResults:
    """Training takes the stream's first points, and testing those after the largest such set."""
    most = max(settings.samples)
    points, labels = hyperplane.generate(max(most + settings.test_samples, _SVM_SAMPLES))
    boundary = Boundary.fit(points[:_SVM_SAMPLES], labels[:_SVM_SAMPLES])
    test_points = points[most : most + settings.test_samples]
    truth = np.stack([boundary.rotated(angle).label(test_points) for angle in ANGLES])
    shape = (settings.repeats, len(ANGLES))
    accuracy = {
        Panel(count, noisy): {name: np.empty(shape) for name in training.MODELS}
        for count, noisy in product(settings.samples, settings.noisy_features)
    }

    with stages.stage("Frozen models", len(accuracy) * settings.repeats) as advance, _one_thread():
        for (count, noisy), repeat in product(accuracy, range(settings.repeats)):
            rng = np.random.default_rng([settings.seed, count, noisy, repeat])
            x = hyperplane.with_noisy_features(points[:count], noisy, rng)
            models = dict(_frozen_models(x, labels[:count], rng))
            test = torch.from_numpy(hyperplane.with_noisy_features(test_points, noisy, rng))
            for name, curves in accuracy[Panel(count, noisy)].items():
                curves[repeat] = (training.predict(models[name], test) == truth).mean(axis=1)
            advance(1)

    with stages.stage("Fleets", len(settings.noisy_features) * math.prod(shape)) as advance:
        for noisy in settings.noisy_features:
            fleet = np.empty(shape)
            for repeat, (column, angle) in product(range(settings.repeats), enumerate(ANGLES)):
                rng = np.random.default_rng([settings.seed, 0, noisy, repeat])
                fleet[repeat, column] = live_fleet.accuracy_after(boundary, angle, noisy, rng)
                advance(1)
            for count in settings.samples:  # the fleet has its own streams, whatever the count
                accuracy[Panel(count, noisy)][FLEET] = fleet
    return TabularResults(boundary, test_points, accuracy)


@contextmanager
def _one_thread() -> Iterator[None]:
    """These steps are so small that threads would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _frozen_models(x: Array, y: Array, rng: np.random.Generator) -> Iterator[tuple[str, nn.Module]]:
    samples = Samples(torch.from_numpy(x), torch.from_numpy(y))
    build = partial(_network, x.shape[1])
    model = training.seeded(build, rng)
    training.train_centralized(model, samples, SCHEDULE, rng)
    yield CENTRALIZED, model
    for name, split in ((IID, splits.iid), (NON_IID, splits.dirichlet)):
        model = training.seeded(build, rng)
        training.train_federated(model, samples, split(y, rng), SCHEDULE, rng)
        yield name, model


def _network(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, _HIDDEN),
        nn.ReLU(inplace=True),
        nn.BatchNorm1d(_HIDDEN),
        nn.Linear(_HIDDEN, 1),
    )
