from driftbus_coordinator.alerts import handling
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.finding_events import FindingEvent


def run(
    service: CoordinatorService, findings: list[int], note: str | None, undo: bool
) -> list[FindingEvent | None]:
    """All of them, or none if one is not open. Returns the events that opened them."""
    fleet = service.coordinator.core.fleet
    found = [handling.open_finding(fleet, number) for number in dict.fromkeys(findings)]
    for finding in found:
        handling.acknowledge(fleet, finding, note, undo)
    return [finding.event for finding in found]
