"""Taking back what a message did to the agent, if handling it failed halfway."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.pending_work import Work
from driftbus_agent.core.round_client import Offer


def _copier(kind: Any) -> Callable[[Any], object]:
    """For a dataclass with slots. Every message pays for this, and `copy.copy` is far slower."""
    values = attrgetter(*kind.__slots__)
    return lambda one: kind(*values(one))


_COPIERS: dict[type, Callable[[Any], object]] = {
    dict: dict.copy,
    list: list.copy,
    Work: _copier(Work),
    Offer: _copier(Offer),
}
"""For the types that are changed in place."""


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
    fields = vars(part).copy()
    for name, value in fields.items():
        if type(value) in _COPIERS:
            fields[name] = _COPIERS[type(value)](value)
    return fields
