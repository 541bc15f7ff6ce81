"""After an alarm, or a cold start: gather samples, train a challenger, and test the known models.

Waiting costs little: predictions go on meanwhile, and the samples gathered here go to the
cluster that the device ends up in. A device whose labels vary in a way that no model explains
stays here. So does a member of a blank cluster, which has no model to test.
"""

import math
from typing import NamedTuple

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.streams import FamiliarInputs
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.decisions.drift_test import Alarm
from driftbus_agent.policies.guarded.decisions.evidence import mean, reason
from driftbus_agent.policies.guarded.decisions.window import Window
from driftbus_shared.medians import column_medians
from driftbus_shared.messages import Reason, Version
from driftbus_shared.model import Array
from driftbus_shared.outputs import answers
from driftbus_shared.privacy import labels_still
from driftbus_shared.spec import MIN_SAMPLES, Scaling

_GROWTH = 8
"""A review comes when the samples have grown by an eighth, so all of them cost as much as eight."""
_VARIES = 0.25
"""Values vary if their standard deviation is over this share of their scale in a model."""


class Join(NamedTuple):
    """`samples` are the newest, as far back as they fit the cluster."""

    cluster: int
    reason: Reason
    samples: list[Sample]


class Found(NamedTuple):
    """`best` is the cluster to join if no more may be founded, and `loss` the challenger's."""

    best: int | None
    reason: Reason
    loss: float | None


class Probation:
    """The member's live model is the challenger. `ranking` has the known clusters, best first.

    A newcomer has raised no `alarm`, so it has no evidence against the clusters that it finds.
    """

    def __init__(self, membership: Membership, alarm: Alarm | None) -> None:
        self.ranking: list[int] = []
        self.contrary = False
        """Whether the best cluster is trained, and yet errs clearly more on a newcomer's labels
        than it usually does, and than a constant answer."""
        self._membership = membership
        self._newcomer = alarm is None
        self._usual = alarm.reason.values.get("expected", math.inf) if alarm else math.inf
        self._settings = membership.spec.policy.guarded
        self.window = (alarm and alarm.window) or Window(membership)
        self._samples: list[Sample] = []
        self._seen = 0
        self._flat = False
        """Whether it is a newcomer whose regression target is constant, or nearly always so."""
        if alarm:
            self.window.score()
            for sample in alarm.since_change:
                self.add(sample)

    @property
    def review_due(self) -> bool:
        """In a blank cluster a review is the only test for drift, so it comes more often."""
        fresh, blank = len(self.window.fresh), self._membership.cluster is not None
        due = fresh * _GROWTH >= len(self._samples) or (blank and fresh >= MIN_SAMPLES)
        return self._seen >= MIN_SAMPLES and due

    @property
    def length(self) -> int:
        """How many of the newest samples it takes to be of one concept."""
        return len(self._samples)

    def add(self, sample: Sample) -> None:
        self._seen += 1
        self._samples.append(sample)
        self.window.fresh.append(sample)
        self._membership.train(sample)

    def review(self) -> Join | Found | None:
        """Judge by the newer half of the samples. In a gradual drift the older half is mixed."""
        window, measure = self.window, self.window.measure
        window.score()
        del self._samples[: -len(window.y)]
        if since := window.since_change():
            self._start_over(since)
            window.keep(since)
            window.own, self._seen = window.own[:0], since
            window.score()
            return None
        half = slice(-max(len(window.y) // 2, MIN_SAMPLES), None)
        y, own, loss = window.y[half], math.inf, None
        if len(window.own) >= len(y):
            loss = mean(measure, measure.losses(window.own[half], y))
            if window.useful(errors := measure.errors(window.own[half], y)):
                own = max(mean(measure, errors), measure.least(y))
        if not (known := list(self._membership.cache.models.values())):
            return Found(None, reason("first cluster", {"samples": len(window.y)}), loss)
        panel = self._membership.backend.panel([version.model for version in known])
        task = self._membership.spec.data.task
        given = answers(task, panel.predict_many(window.x))
        self._flat = self._newcomer and task == "regression" and labels_still(window.y)
        compare = measure.losses if self._flat else measure.errors  # It has nothing but its level.
        means = [mean(measure, errors) for errors in compare(given[:, half], y)]
        order = np.argsort(means, kind="stable").tolist()
        self.ranking = [known[place].cluster for place in order]
        return self._verdict(known[order[0]], given[order[0]], half, own, loss)

    def _verdict(
        self, best: Version, given: Array, half: slice, own: float, loss: float | None
    ) -> Join | Found | None:
        """`given` are the best model's answers. `own` is the error of a useful challenger."""
        window, measure, threshold = self.window, self.window.measure, self._settings.threshold
        errors = measure.errors(given, window.y)
        useful, dependence = window.useful(errors[half]), window.dependence(errors[half])
        expected = measure.untrained(best.model.scaling) if best.loss is None else best.loss
        values = {
            "its loss": mean(measure, errors[half]),
            "expected": expected,
            "own loss": own,
            "samples": len(errors[half]),
        }
        # A newcomer's offset is ignored only if the model explains something of its labels.
        judged = errors if useful and self._newcomer else measure.losses(given, window.y)
        newer, whole = window.evidence(judged[half], expected), window.evidence(judged, expected)
        lead, over = window.evidence(errors[half], own), self._seen >= self._settings.probation
        proven = useful and -min(newer, whole) >= threshold / 2 * dependence
        if self._newcomer and self._brings_new_inputs(best):
            return Join(best.cluster, reason("new inputs", values), self._samples)
        if self._newcomer:
            constant = measure.constant_errors(window.y)
            scale = measure.untrained(best.model.scaling)
            both_flat = self._flat and window.on_line(given).std() < _VARIES * scale
            harmless = both_flat or window.evidence(errors, mean(measure, constant)) < 0
            proven = (over and not self._flat) or (whole < 0 and harmless)
            clearly = min(whole, window.rose(constant, errors)) > threshold * dependence
            self.contrary = clearly and not (self._flat or window.undertrained(best))
        if newer < 0 and lead < 0 and proven:
            samples = self._samples if whole < newer else self._samples[half]
            return Join(best.cluster, reason("errs as expected", values), samples)
        lasts = own < values["its loss"] and window.evidence(errors[half], self._usual) > 0
        if window.long_enough and (
            lead > (0 if over else threshold * dependence) or (over and lasts)
        ):
            older = errors[: half.start]
            if len(older) and window.rose(older, errors[half]) > threshold * dependence:
                self._start_over(-half.start)  # The change was still under way in the older half.
            return Found(best.cluster, reason("challenger won", values), loss)
        if loss is None:
            return None  # However long the probation has been, the challenger is measured first.
        if over and useful:
            return Join(best.cluster, reason("probation over", values), self._samples[half])
        if over and self._flat and self._inputs_vary(best.model.scaling):
            return Found(best.cluster, reason("flat target", {"samples": len(window.y)}), loss)
        return None

    def _start_over(self, count: int) -> None:
        """Train a new challenger on the newest `count` samples. One that has learned two concepts
        is a poor start, and its cluster would take long to get over it."""
        if len(self._samples) > count:
            self._samples = self._samples[-count:]
            if self._membership.cluster is not None:
                self._membership.alarm(self._samples[-1].index, Reason(test="loss rose"))
                self._newcomer = False
            self._membership.start_over()
            self._membership.train(*self._samples)

    def _brings_new_inputs(self, version: Version) -> bool:
        """Whether an undertrained model errs because it has not seen inputs like these.

        An input that never moves does not count, since its sensor may have failed. A scaling that
        is not the cluster's own shows only whether this device's inputs are unlike the fleet's.
        """
        if not (self.window.undertrained(version) and self._membership.spec.rescales):
            return False
        x, scaling = self.window.x, version.model.scaling
        familiar = FamiliarInputs(x[:0], scaling).columns(column_medians(x))
        if version.foreign_scaling:
            familiar &= FamiliarInputs(x).columns(np.array(scaling.mean))
        return bool((~familiar & (x != x[0]).any(0)).any())

    def _inputs_vary(self, scaling: Scaling) -> bool:
        """On average. If they do not, as on a parked machine, a flat target shows no concept."""
        return bool(np.minimum(self.window.x.std(axis=0) / scaling.scale, 1).mean() > _VARIES)
