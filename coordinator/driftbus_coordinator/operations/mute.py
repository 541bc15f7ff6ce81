from driftbus_coordinator.alerts import handling
from driftbus_coordinator.core.records import Mute, Scope
from driftbus_coordinator.operations._devices import require_device
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import UserError, unknown


def run(
    service: CoordinatorService,
    finding: int | None,
    scope: Scope,
    seconds: float | None,
    note: str | None,
) -> list[Mute]:
    """Mute a `finding`, or else a `scope`. With no `seconds`, end the mutes that lie within it."""
    fleet = service.coordinator.core.fleet
    columns = fleet.spec.data.columns
    if finding is not None:
        scope = handling.scope_of(handling.open_finding(fleet, finding))
    elif scope["column"] is not None and scope["column"] not in columns:
        raise unknown("column", scope["column"], columns)
    elif scope["device"] is not None:
        require_device(fleet, scope["device"])
    if seconds is not None:
        mutes = [handling.mute(fleet, scope, seconds, note)]
    elif not (mutes := handling.unmute(fleet, scope)):
        raise UserError("there is no such mute. `driftbus status` lists those that are in force")
    return mutes
