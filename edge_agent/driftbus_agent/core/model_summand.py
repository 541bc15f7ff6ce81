"""The device's share in the masked sums from which a cluster's shared model is solved."""

from driftbus_agent.core.membership import DeviceMembership
from driftbus_shared import shared_model
from driftbus_shared.masked_sums import Addend, BadInvitation, Recipe, Samples, Subject


class ModelSummand:
    def __init__(self, membership: DeviceMembership) -> None:
        self._membership, self._memory = membership, membership.labels
        self._offered: tuple[Subject, int] | None = None
        """The subject and the mark of the last part."""

    def news(self) -> dict[Subject, Samples]:
        subject = self._subject()
        return {subject: self._samples(subject)} if subject else {}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        terms = recipe.read(shared_model.Recipe)
        if not terms.base.fits(self._membership.spec.data) or terms.length != recipe.length:
            raise BadInvitation("its model's inputs or outputs are not the spec's")
        if recipe.least_new < terms.new_labels:
            raise BadInvitation("its sum would hold too many numbers for its new labels")
        samples = self._samples(subject)
        if subject != self._subject() or not samples.total:
            return None
        held = self._membership.cache.models.get(subject.cluster)
        if held and held.version < (terms.rolled_back or 0):
            return None  # It forgets its labels once that version has come.
        if recipe.alone and samples.new < terms.new_labels:
            return None
        memory, table = self._memory, self._memory.table()
        memory.spent, self._offered = self._spent(subject), (subject, memory.usable)
        part = shared_model.numbers(terms, table[:, :-1], table[:, -1])
        return Addend(part, samples, memory.usable)

    def spent(self, subject: Subject, mark: int) -> None:
        self._memory.spent = max(self._memory.spent, mark)

    def _subject(self) -> Subject | None:
        membership, memory = self._membership, self._memory
        if membership.cluster is not None:
            return Subject("model", membership.cluster)
        if memory.apart:
            return None
        live = membership.cache.clusters
        return Subject(
            "model", memory.guest_of if memory.guest_of in live else min(live, default=0)
        )

    def _spent(self, subject: Subject) -> int:
        """A part for another cluster may still be opened, so its samples are not new here."""
        other, mark = self._offered or (subject, 0)
        return max(self._memory.spent, mark if other != subject else 0)

    def _samples(self, subject: Subject) -> Samples:
        return self._memory.samples(self._spent(subject))
