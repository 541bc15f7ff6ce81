"""A simulated fleet whose traffic is recorded, what that holds, and the true samples beside it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from driftbus_lab.bench.quality.unseen import random_scenario
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.scenarios import build
from driftbus_shared import codec, masks, shared_model
from driftbus_shared import messages as m
from driftbus_shared.errors import DriftbusError
from driftbus_shared.masked_sums import Samples
from driftbus_shared.model import Array, Model
from driftbus_shared.topics import Publication, Topics

EVERY = 4
"""One row in so many has a label. The others give the level of chance."""
_THINNING = 10
"""Only every tenth row of a log is played, since neighbours are nearly the same."""
_CLOSE = 0.1
"""A sample has come back if a guess is within this many standard deviations in every column."""


class Sent(NamedTuple):
    """`labels` is the truth: how many the device had had by then."""

    device: str
    message: m.Message
    labels: int


class Opened(NamedTuple):
    """A sum for a shared model. Its `parts` are rid of their own masks, but not of the pairs'."""

    recipe: shared_model.Recipe
    numbers: Array
    parts: dict[str, Array]
    samples: dict[str, Samples]
    labels: dict[str, int]
    """As in `Sent`."""


class Guess(NamedTuple):
    """`samples` have the label last. `truth` is a piece of `RecordedFleet.rows`."""

    samples: Array
    truth: Array


def generated_logs(seed: int) -> Plan:
    scenario = random_scenario("regression", 4, seed)
    plan, _ = build(scenario, seed)
    before_drift = {name: Stream(s.x[:2500], s.y[:2500]) for name, s in plan.streams.items()}
    return replace(plan, streams=before_drift)


class RecordedFleet(MemoryFleet):
    """The `logs` are shuffled, joined and cut up, so that each device gets so many `labels`.

    `rows` has for each device an array of (labels, `EVERY`, columns): the labelled row is the last
    of each run. Rows come slowly, so that sums are opened as early and as small as is allowed.
    """

    def __init__(self, logs: Plan, devices: int, labels: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        tables = [np.column_stack([stream.x, stream.y]) for stream in logs.streams.values()]
        table = np.vstack([tables[at] for at in self.rng.permutation(len(tables))])
        table, count = table[~np.isnan(table).any(axis=1)], devices * labels * EVERY
        if len(table) < count:
            raise DriftbusError(f"the logs have {len(table):,} whole rows, not {count:,}")
        table = table[:: min(_THINNING, len(table) // count)][:count]
        self.spec, self._spread = logs.spec, table.std(axis=0)
        self.rows = {
            f"d{n}": own.reshape(labels, EVERY, -1)
            for n, own in enumerate(np.split(table, devices))
        }
        streams = {
            name: Stream(own[..., :-1].reshape(labels * EVERY, -1), own[..., -1].ravel())
            for name, own in self.rows.items()
        }
        self.sent: list[Sent] = []
        super().__init__(Plan(logs.spec, streams, seed, "numpy", rate=1, label_every=EVERY))
        self.run()

    def publish(self, sender: str, publication: Publication) -> None:
        super().publish(sender, publication)
        topics, player = Topics(self.spec.fleet), self.simulation.players.get(sender)
        if publication.payload and topics.split(publication.topic)[0] in (
            "up",
            "down",
            "clusters",
            "library",
        ):
            message = codec.decode(publication.payload, codec.kind_on(topics, publication.topic))
            self.sent.append(Sent(sender, message, player.agent.rows // EVERY if player else 0))

    def sums(self) -> list[Opened]:
        """In the order of their invitations."""
        calls, parts, seeds = {}, defaultdict[int, dict[str, tuple[m.Part, int]]](dict), {}
        for device, message, labels in self.sent:
            match message:
                case m.Invitation() if message.subject.kind == "model":
                    calls[message.group] = message
                case m.Part():
                    parts[message.group].setdefault(device, (message, labels))
                case m.Reveal():
                    seeds[message.part] = message.seed
        opened = []
        for group, call in calls.items():
            recipe, own = call.recipe, parts[group]
            bare = {
                device: masks.without_own_mask(part.numbers, seeds[part.part], recipe)
                for device, (part, _) in own.items()
                if part.part in seeds
            }
            if len(bare) == len(call.keys):
                total = reduce(lambda a, b: masks.add(a, b, recipe), bare.values())
                opened.append(
                    Opened(
                        recipe.read(shared_model.Recipe),
                        masks.doubles(total, recipe),
                        {device: masks.doubles(one, recipe) for device, one in bare.items()},
                        {device: part.samples for device, (part, _) in own.items()},
                        {device: labels for device, (_, labels) in own.items()},
                    )
                )
        return opened

    def versions(self) -> dict[tuple[int, int], Model]:
        """By cluster and version."""
        messages = (one.message for one in self.sent)
        found = (one.current if isinstance(one, m.Assignment) else one for one in messages)
        return {(v.cluster, v.version): v.model for v in found if isinstance(v, m.Version)}

    def score(self, guesses: Iterable[Guess]) -> tuple[float, float]:
        """The share of the true samples that came back, and that of the unlabelled rows between
        them. Those are in no model, so they come back only by chance."""
        back = [
            (abs(truth[:, :, None] - samples) <= _CLOSE * self._spread).all(axis=3).any(axis=2)
            for samples, truth in guesses
        ]
        if not back:
            raise DriftbusError("the fleet sent nothing that this attempt could work on")
        shares = np.vstack(back).mean(axis=0)
        return float(shares[-1]), float(shares[:-1].mean())
