from typing import Any

from driftbus_coordinator.alerts import handling
from driftbus_coordinator.alerts.conditions import conditions
from driftbus_coordinator.operations._devices import require_device
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import UserError


def run(
    service: CoordinatorService,
    findings: list[int],
    note: str | None,
    undo: bool,
    device: str | None = None,
    kind: str | None = None,
) -> list[dict[str, Any]]:
    """All the `findings`, or none if one is not open. Or else all that is open now on a `device`,
    or of a `kind`."""
    fleet = service.coordinator.core.fleet
    found = [handling.open_finding(fleet, number) for number in dict.fromkeys(findings)]
    if not findings:
        if device is not None:
            require_device(fleet, device)
        found = [
            c for c in conditions(fleet) if device in (None, c.device) and kind in (None, c.kind)
        ]
    if not found:
        raise UserError("nothing like that is open. `driftbus status` lists what is")
    for condition in found:
        handling.acknowledge(fleet, condition, note, undo)
    return [handling.identity(condition) | {"text": condition.text} for condition in found]
