"""Taking back what a message did to the agent, if handling it failed halfway."""

from copy import copy

from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.pending_work import Work
from driftbus_agent.core.round_client import Offer

_CHANGED_IN_PLACE = (dict, list, Work, Offer)


class Undo:
    """The device's standing as it is now. Models are never changed in place, so this is cheap."""

    def __init__(self, membership: DeviceMembership | None, outbox: Outbox, weights: bool) -> None:
        """`weights` says whether the live model could be replaced."""
        self._membership, parts = membership, list[object]([outbox])
        if membership:
            parts += [membership, membership.cache, membership.pending, membership.rounds]
            self._model = membership.live.learner.model() if weights else None
            self._free = membership.live.free
        self._parts = [(vars(part), _fields(part)) for part in parts if part]

    def restore(self) -> None:
        revision = self._membership.cache.revision if self._membership else 0
        for fields, saved in self._parts:
            fields.update(saved)
        if membership := self._membership:
            membership.cache.revision = revision + 1
            membership.live.free = self._free
            if self._model:
                membership.live.load(self._model)


def _fields(part: object) -> dict[str, object]:
    return {n: copy(v) if type(v) in _CHANGED_IN_PLACE else v for n, v in vars(part).items()}
