"""Statistics of the whole fleet, from sums that each hold some devices' figures so far.

A member of a new sum cannot be taken out of an older one. So the older one counts for the share of
its members that have been in none since, and not at all if one of them is quarantined.
"""

from collections.abc import Sequence
from typing import TypeVar

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import PastSum
from driftbus_coordinator.core.summation import Group
from driftbus_shared.masked_sums import MIN_MEMBERS, renewable
from driftbus_shared.spec import MIN_SAMPLES

P = TypeVar("P", bound=PastSum)


def extended(fleet: Fleet, history: Sequence[P], new: Sequence[P], most: int) -> list[P]:
    """The `most` newest sums that still count."""
    renewed = {name for one in new for name in one.members}
    older = (
        one.model_copy(update={"current": [name for name in one.current if name not in renewed]})
        for one in history
        if not any(map(fleet.quarantined, one.members))
    )
    return [*(one for one in older if one.current), *new][-most:]


def ready(groups: Sequence[Group]) -> list[Group]:
    """Of each group that could give a sum, the members that would have a part."""
    found = []
    for group in groups:
        willing = Group({name: own for name, own in group.members.items() if renewable(own)})
        enough = len(willing.members) >= min(len(group.members), MIN_MEMBERS)
        if enough and willing.new >= MIN_SAMPLES:
            found.append(willing)
    return found


def outdated(
    fleet: Fleet, history: Sequence[PastSum], groups: Sequence[Group], growth: float = 0.5
) -> bool:
    """Whether these groups' rows have had this `growth`, or a sum has a quarantined member."""
    new, total = sum(group.new for group in groups), sum(group.total for group in groups)
    tainted = any(fleet.quarantined(name) for one in history for name in one.members)
    return not history or tainted or new >= growth * (total - new)
