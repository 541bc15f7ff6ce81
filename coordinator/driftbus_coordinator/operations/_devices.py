"""The check of a device that an operator names."""

import difflib

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS
from driftbus_shared.errors import UserError


def require_device(fleet: Fleet, name: str) -> None:
    """One that is only enrolled will do, so that it can be dealt with before it first connects."""
    known = {*fleet.state.devices, *fleet.records(ENROLMENTS)}
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "`driftbus status --all` lists them"
        raise UserError(f"unknown device {name!r}. {hint}")
