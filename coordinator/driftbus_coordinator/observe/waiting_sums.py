"""The masked sums that are held up, for `driftbus status`."""

from collections.abc import Iterator
from typing import Any

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.masked_sums import MaskedSums
from driftbus_coordinator.core.records import BLANK, SUM_SUBJECTS
from driftbus_shared.masked_sums import MIN_MEMBERS, MODELS, Subject
from driftbus_shared.member_state import round_length
from driftbus_shared.spec import MIN_SAMPLES


def waiting_sums(fleet: Fleet, sums: MaskedSums) -> Iterator[dict[str, Any]]:
    """Each waits `for` some of its `members`, for more `devices`, or for its first `samples`.
    Waiting for further samples is what a sum does most of the time, so that is left out."""
    few = fleet.few_devices()
    for subject in filter(sums.news.live, sums.subjects()):
        if subject.cluster and subject.kind not in MODELS:  # It has the fleet's scaling meanwhile.
            continue
        holders = sums.news.holders(subject)
        counts = [min(samples) for samples in holders.values()]
        new = max(counts, default=0) if few else sum(counts)
        about = {"kind": subject.kind, "cluster": subject.cluster, "new": new}
        record = fleet.records(SUM_SUBJECTS).get(str(subject))
        if generation := sums.generations.get(subject):
            before = fleet.now - fleet.spec.rounds.deadline
            stalled = (g for g in generation.groups.values() if g.record["since"] < before)
            if awaited := sorted(name for group in stalled for name in group.awaited):
                yield about | {"for": "members", "devices": awaited}
        elif fleet.spec.masks_weights and subject.kind in MODELS and subject.cluster:
            continue  # `too_few_at_work` says so.
        elif subject == Subject("model") and fleet.state.clusters:
            continue  # Its model has passed to the first cluster, and these devices will follow.
        elif holders and len(holders) < MIN_MEMBERS and not few:
            yield about | {"for": "devices", "devices": sorted(holders)}
        elif holders and new < MIN_SAMPLES and not (record and record["taken"]):
            yield about | {"for": "samples", "devices": []}


def too_few_at_work(fleet: Fleet, sums: MaskedSums) -> Iterator[dict[str, Any]]:
    """The clusters that share no masked weights, with the members that they have at work: those
    that are online, or once a round is due, those with enough samples for it."""
    for id, cluster in fleet.state.clusters.items() if fleet.spec.masks_weights else ():
        at_work = list(filter(sums.news.present, cluster.members))
        ready = sums.news.holders(Subject("weights", id))
        if any(own.total >= round_length(fleet.spec, cluster.version) for own in ready.values()):
            at_work = [name for name in at_work if name in ready]
        if cluster.members and len(at_work) < MIN_MEMBERS:
            blank = str(id) in fleet.records(BLANK)
            yield {"cluster": id, "at_work": sorted(at_work), "needs": MIN_MEMBERS, "blank": blank}
