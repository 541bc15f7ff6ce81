"""Dating the errors that a device reports, and counting each report once."""

from driftbus_coordinator.core.effects import DAY, DayError
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m


def take_errors(fleet: Fleet, device: DeviceRecord, report: m.Errors) -> None:
    """The device keeps them until the `ack`, which goes out once they are stored."""
    if report.scored >= device.scored:
        device.scored = min(report.scored + sum(p.labels for p in report.periods), 2**53 - 1)
        fleet.effects.devices.add(device.name)
        for labels, loss, baseline, ago in report.periods:
            day = int((fleet.now - (report.ago or 0) - ago) // DAY)
            sums = labels * loss, labels * baseline
            fleet.effects.days.append(DayError(day, device.name, labels, *sums))
    fleet.reply(device.name, report, m.Ack)
