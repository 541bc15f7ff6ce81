"""A kind of masked sum whose result shows exactly which samples went into it."""

import numpy as np

from driftbus_shared.masked_sums import Addend, Recipe, Samples, Subject
from tests.protocol.kit import Hub, Wire

SUBJECT = Subject("model", 0)


class SampleCounter:
    """Device number n has its total at place n of the vector."""

    def __init__(self, place, subject=SUBJECT):
        self.subject = subject
        self.place, self.total, self.used, self.empty = place, 0, 0, False

    def news(self):
        return {self.subject: Samples(self.total - self.used, self.total)}

    def numbers(self, subject, recipe):
        numbers = np.zeros(recipe.length)
        numbers[self.place] = self.total
        return None if self.empty else Addend(numbers, self.news()[subject], self.total)

    def spent(self, subject, mark):
        self.used = mark


class Collector:
    def __init__(self):
        self.generations, self.length = [], 80

    def plan(self, subject, groups):
        return Recipe(length=self.length, bits=32, bound=10_000)

    def take(self, subject, recipe, sums):
        self.generations.append(sums)


class CountingHub(Hub):
    def __init__(self, **options):
        self.collector = Collector()
        super().__init__(**options)

    def restart(self):
        super().restart()
        self.core.sums.summations = {"model": self.collector}


class CountingFleet(Wire):
    """Real agents named d0, d1 and so on. `sent` is all that was delivered to either side."""

    def __init__(self, devices, **options):
        self.counters = {f"d{n}": SampleCounter(n) for n in range(devices)}
        self.sent = []
        super().__init__(CountingHub(**options), *self.counters)

    def connect(self, name):
        self.agents[name].sums.summands = {"model": self.counters[name]}
        super().connect(name)

    def deliver(self, publication):
        self.sent.append(publication)
        super().deliver(publication)

    def give(self, count, *names):
        for name in names or self.counters:
            self.counters[name].total += count

    def leave(self, name):
        self.hub.receive(self.agents[name].farewell())
        self.offline.add(name)

    @property
    def sums(self):
        """Each opened sum, as what it holds of each device."""
        opened = (one for sums in self.hub.collector.generations for one in sums)
        return [{f"d{n}": x for n, x in enumerate(one.numbers.tolist()) if x} for one in opened]
