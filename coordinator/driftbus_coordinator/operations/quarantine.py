from driftbus_coordinator.core.records import QUARANTINED, Remark
from driftbus_coordinator.operations._devices import require_device
from driftbus_coordinator.runtime.service import CoordinatorService


def run(service: CoordinatorService, device: str, note: str | None, undo: bool) -> bool:
    """Whether that changed anything."""
    fleet = service.coordinator.core.fleet
    if not fleet.quarantined(device):
        require_device(fleet, device)
    changes = fleet.quarantined(device) == undo
    if changes:
        if undo:
            fleet.drop(QUARANTINED, device)
        else:
            fleet.put(QUARANTINED, device, Remark(time=round(fleet.now, 3), note=note))
            fleet.renew_shared_soon(device)
        fleet.event("released" if undo else "quarantined", device=device, note=note)
    return changes
