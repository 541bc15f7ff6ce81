"""`retrain`: detect, retrain, stabilise, select.

Algorithms 3 and 5 of Fabian Forsman and Josef Jakobson, "Detection and Adaptation of Staggered
Concept Drift in Federated Online Learning", Chalmers, 2026.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import cast

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_agent.policies.local import Local
from driftbus_agent.policies.retrain.detectors import Signal, load_detector
from driftbus_agent.policies.retrain.judge import Judge
from driftbus_agent.policies.retrain.stability import Stability
from driftbus_shared.messages import Reason
from driftbus_shared.model import Array

_LONGEST_WARNING = 5000


class Retrain(Local):
    """A member feeds its errors to a detector. A device in no cluster is stabilising."""

    def __init__(self, membership: Membership) -> None:
        super().__init__(membership)
        self._settings = membership.spec.policy.retrain
        self._judge = Judge(membership.spec.data.task)
        self._stable, self._waited = False, 0
        self._enter()

    def learn(self, sample: Sample, memo: object) -> None:
        membership = self.membership
        if (membership.cluster, membership.base is None) != self._place:
            self._enter()
        output = self.predict(sample.x)[0] if memo is None else cast(Array, memo)
        error = self._judge.is_error(output, sample.y)
        if membership.cluster is None:
            self._stabilise(sample, error)
            return
        signal = self.detect(error)
        if signal is Signal.NORMAL and self._detector.memory is None:
            self._memory.clear()
        else:
            self._memory.append(sample)
        if signal is Signal.DRIFT:
            memory = list(self._memory)
            reason = Reason(test=self._settings.detector, values={"memory": len(memory)})
            membership.alarm(sample.index, reason)
            self.relearn(memory)
            self._enter()
        else:
            membership.train(sample)
            if membership.base is None:
                self._look_for_trained(sample, error)

    def _look_for_trained(self, sample: Sample, error: bool) -> None:
        """A member of a blank cluster selects again after each round's worth of samples."""
        membership = self.membership
        self._window.append(sample)
        self._stable = self._stable or self._stability.update(error)
        self._waited += 1
        if self._waited % membership.spec.rounds.samples == 0:
            if self._stable and membership.cache.models:
                self.select(sample.index)
            membership.refresh()

    def reconsider(self, index: int) -> None:
        """The fleet's scaling, which the first founding needs, may come after the last sample."""
        if self._stable and self.membership.can_found and not self.membership.cache.clusters:
            self.select(index)

    def detect(self, error: bool) -> Signal:
        return self._detector.update(error)

    def relearn(self, memory: Sequence[Sample]) -> None:
        """Train a fresh model on what the detector remembered."""
        self.membership.start_over()
        for sample in memory:
            self.membership.train(sample)

    def select(self, index: int) -> None:
        """Join the best cluster if it errs no more than DDM's warning level; else found one."""
        membership = self.membership
        limit = self._stability.p_min + 2 * self._stability.s_min
        if not membership.cache.models:
            membership.found(index, Reason(test="first cluster"))
            return
        x = np.array([sample.x for sample in self._window])
        y = np.array([sample.y for sample in self._window])
        panel = membership.backend.panel([held.model for held in membership.cache.models.values()])
        rates = self._judge.errors(panel.predict_many(x), y).mean(axis=1).tolist()
        bound, best = min(
            (p + math.sqrt(p * (1 - p) / len(y)), cluster)
            for p, cluster in zip(rates, membership.cache.models, strict=True)
        )
        reason = Reason(test="selection", values={"best": best, "bound": bound, "limit": limit})
        if bound <= limit:
            membership.join(best, index, reason)
        elif membership.cluster is None:
            membership.found(index, reason, best)

    def _enter(self) -> None:
        """Start afresh, in the member's present cluster or in none."""
        settings = self._settings
        self._place = self.membership.cluster, self.membership.base is None
        self._detector = load_detector(settings.detector, settings.detector_options)
        length = settings.retraining_window or self._detector.memory or _LONGEST_WARNING
        self._memory: deque[Sample] = deque(maxlen=length)
        self._window: deque[Sample] = deque(maxlen=settings.evaluation_window)
        self._stability = Stability(settings.stability_window, settings.stability_ratio)
        self._stable, self._waited = False, 0

    def _stabilise(self, sample: Sample, error: bool) -> None:
        membership, stability = self.membership, self._stability
        self._window.append(sample)
        membership.train(sample)
        if not self._stable:
            settled = stability.update(error)
            if len(self._window) == self._window.maxlen and (
                settled or stability.count >= self._settings.max_wait
            ):
                self._stable = True
                values = {"error": stability.p, "samples": stability.count}
                membership.stable(
                    sample.index, Reason(test="stability" if settled else "wait", values=values)
                )
                membership.refresh()
        elif membership.can_found:
            self.select(sample.index)


policy = Retrain
