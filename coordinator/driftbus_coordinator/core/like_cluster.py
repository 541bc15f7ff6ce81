"""Which cluster explains a device's deviation: one that it has moved to, and that others share."""

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared.findings import Finding


def like_cluster(
    fleet: Fleet, device: DeviceRecord, finding: Finding, known: int | None
) -> int | None:
    """`known` explained it so far. It still does if the others have left, until the device moves.

    The onset is an estimate, so a move may precede it by as many rows as the confirmation took.
    """
    if finding.symptom.kind != "deviates" or not device.arrivals:
        return None
    earliest = finding.since.index - (finding.opened.index - finding.since.index)
    earlier = [id for id, index in device.arrivals if index < earliest] or [device.arrivals[0][0]]
    before, now = fleet.resolve(earlier[-1]), fleet.resolve(device.arrivals[-1][0])
    if now is None or now is before:
        return None
    return now.id if now.members - {device.name} or now is fleet.resolve(known) else None
