"""The device's updates as parts of masked sums, under `privacy.mask_weights`.

Work is spent when its part's seed is revealed. Until then it may go into a later part.
"""

import numpy as np

from driftbus_agent.core.membership import DeviceMembership
from driftbus_shared import weights_sum
from driftbus_shared.masked_sums import Addend, BadInvitation, Recipe, Samples, Subject
from driftbus_shared.member_state import round_length
from driftbus_shared.model import flatten, subtract
from driftbus_shared.spec import MIN_SAMPLES


class WeightsSummand:
    def __init__(self, membership: DeviceMembership) -> None:
        self._membership = membership

    def news(self) -> dict[Subject, Samples]:
        """Each change is told at once, so the count moves in steps: when it is enough for a part,
        when a round is due, and whenever it has doubled since."""
        membership = self._membership
        rounds, count = membership.rounds, membership.pending.work.count
        if rounds is None or membership.holding or count < MIN_SAMPLES:
            return {}
        due = round_length(membership.spec, rounds.base.version)
        step = due << (count // due).bit_length() - 1 if count >= due else MIN_SAMPLES
        return {Subject("weights", rounds.base.cluster): Samples(step, step)}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        membership, terms = self._membership, recipe.read(weights_sum.Terms)
        spec, rounds, pending = membership.spec, membership.rounds, membership.pending
        if recipe.length != spec.weight_count + 1 or terms.most_samples < MIN_SAMPLES:
            raise BadInvitation("it is for another model than the spec's")
        if rounds is None or subject not in self.news():
            return None
        base, span = rounds.base, pending.work.span
        pending.settle(counted=False)
        if terms.version > base.version:
            membership.refresh(only=base.cluster)
        if terms.version != base.version:
            return None
        fields: dict[str, object] = {"span": span}
        if base.blank:  # The live model is the device's own, from other weights and scaling.
            start = base.model
            model = pending.live.retrained(start.scaling, span.count, start).learner.model()
        else:
            start, model = pending.shared or base.model, pending.cut()
            fields["scores"], fields["scored_on"] = rounds.scores()
        delta = flatten(spec, subtract(model.weights, start.weights))
        if not np.isfinite(delta).all():
            membership.drop_diverged()
            return None
        pending.mark_sent(0, model)  # No message has this `seq`, so no receipt settles it.
        numbers = weights_sum.numbers(delta, span.count, recipe)
        return Addend(numbers, Samples(span.count, span.count), span.last + 1, fields)

    def spent(self, subject: Subject, mark: int) -> None:
        pending = self._membership.pending
        if pending.sent and pending.sent.since.floor == mark:
            pending.settle(counted=True)
        self._membership.note_spent(mark)
