"""A device's newest labelled samples, and what frozen models answered before they had seen them."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.streams import FamiliarInputs, dependence
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.decisions.evidence import mean, measure_for
from driftbus_shared import angles
from driftbus_shared.medians import median
from driftbus_shared.messages import Version
from driftbus_shared.model import Array
from driftbus_shared.outputs import answers
from driftbus_shared.spec import MIN_SAMPLES

if TYPE_CHECKING:
    from driftbus_agent.learning.learners import Panel

OWN_MODEL_SHARE = 0.3
"""The share of a probation that the device's own model needs before it may overrule a cluster's."""
_USEFUL = 0.9
"""A model explains something if it errs less than this share of what a constant answer does. The
tenth keeps a model that has merely learned that constant from passing by chance."""
_MOSTLY = 2 / 3
"""A target is mostly one value above this share. Solar output, zero by night, is below it."""


class Window:
    """Holds a probation's length of samples. Those in `fresh` have yet to be scored.

    `own` has the live model's answers, and `base` the cluster's, each as it was frozen at the
    `score` before. So they lack the samples that came before the first one.
    """

    def __init__(self, membership: Membership) -> None:
        self.measure = measure_for(membership.spec.data)
        self.fresh: list[Sample] = []
        self.x: Array = np.empty((0, membership.spec.data.inputs))
        self.y: Array = np.empty(0)
        self.own = self.base = self.y
        self._membership = membership
        self._settings = membership.spec.policy.guarded
        self._frozen: Panel | None = None

    @property
    def long_enough(self) -> bool:
        """Whether the device's own model has had enough samples to overrule a cluster's."""
        return len(self.y) >= OWN_MODEL_SHARE * self._settings.probation

    def undertrained(self, version: Version) -> bool:
        """Whether a model has had too few rounds for its errors to show another concept."""
        return version.version * MIN_SAMPLES < OWN_MODEL_SHARE * self._settings.probation

    def score(self) -> None:
        """Take in the fresh samples, and freeze the models for the next ones."""
        membership, fresh, self.fresh = self._membership, self.fresh, []
        if fresh:
            x = np.array([sample.x for sample in fresh])
            self.x = self._extended(self.x, x)
            self.y = self._extended(self.y, np.array([sample.y for sample in fresh]))
            if self._frozen:
                given = answers(membership.spec.data.task, self._frozen.predict_many(x))
                self.own = self._extended(self.own, given[0])
                self.base = self._extended(self.base, given[-1])
        base = [membership.base.model] if membership.base else []
        self._frozen = membership.backend.panel([membership.live.learner.model(), *base])

    def keep(self, count: int) -> None:
        """Forget all but the newest `count` scored samples."""
        self.x, self.y, self.own, self.base = (
            values[max(len(values) - count, 0) :]
            for values in (self.x, self.y, self.own, self.base)
        )

    def since_change(self) -> int | None:
        """How many of the newest samples follow a rise in the live model's errors, if they rose.

        That model gets better as it learns, so each stretch is compared with the newer half of the
        samples before it. As for a member, only inputs that it has seen the like of count.
        """
        known = len(self.own)
        if known <= 2 * MIN_SAMPLES:
            return None
        x, y = np.asfortranarray(self.x[-known:]), self.y[-known:]  # For each column's range.
        errors, constant = self.measure.errors(self.own, y), self.measure.constant_errors(y)
        best, since = self._settings.threshold, None
        for count in _stretches(known):
            before = slice((known - count) // 2, -count)
            familiar = FamiliarInputs(x[:-count]).rows(x[-count:])
            older, newer = errors[before], errors[-count:][familiar]
            useful = mean(self.measure, older) < _USEFUL * mean(self.measure, constant[before])
            if useful and len(newer) >= 4 and (evidence := self.rose(older, newer)) > best:
                evidence *= len(older) / (len(older) + len(newer))  # Both means are estimates.
                evidence /= max(self.dependence(older), self.dependence(newer))
                best, since = (evidence, count) if evidence > best else (best, since)
        return since

    def useful(self, errors: Array) -> bool:
        """Whether a model with these errors on the newest samples explains anything of them."""
        constant = self.measure.constant_errors(self.y[-len(errors) :])
        return mean(self.measure, errors) < _USEFUL * mean(self.measure, constant)

    def dependence(self, errors: Array) -> float:
        """How many samples with these errors are worth an independent one.

        Errors come in runs: a truck on a hill is wrong for the whole hill. And if a regression
        target is mostly one value, only the labels that differ from it show the concept.
        """
        if "calibration" in self._settings.without:
            return 1.0
        rows, y = dependence(self.measure.capped(errors)), self.y
        if self._membership.spec.data.task == "regression":
            differing = int(np.count_nonzero(y != median(y)))
            if differing < (1 - _MOSTLY) * len(y):
                return rows * len(y) / max(differing, 1)
        return rows

    def on_line(self, values: Array) -> Array:
        """Labels, answers or residuals, such that their median and their spread make sense."""
        return angles.unwrapped(values) if self._membership.spec.data.circular else values

    def evidence(self, errors: Array, expected: float) -> float:
        """The evidence of all these errors for the smallest rise, were they independent."""
        return len(errors) * self.measure.evidence(mean(self.measure, errors), expected)[0]

    def rose(self, older: Array, newer: Array) -> float:
        """The evidence of the `newer` errors for the likeliest rise over the `older`."""
        before, now = (mean(self.measure, errors) for errors in (older, newer))
        return len(newer) * max(self.measure.evidence(now, before))

    def _extended(self, old: Array, new: Array) -> Array:
        return np.concatenate([old, new])[-self._settings.probation :]


@lru_cache(maxsize=1)
def _stretches(known: int) -> list[int]:
    """The counts of newest samples that are tried as the time since a change."""
    return sorted(set(np.geomspace(4, known - 2 * MIN_SAMPLES, 12).astype(int).tolist()))
