from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_coordinator.observe.finding_detail import finding_detail
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import UserError
from driftbus_shared.verdicts import Word


def run(
    service: CoordinatorService, finding: int, verdict: Word | None, note: str | None, undo: bool
) -> list[Event]:
    """Returns the events that it caused. A closed finding's verdict can still be changed."""
    core = service.coordinator.core
    fleet, given = core.fleet, core.findings.verdicts.on(finding)
    if not given and str(finding) not in fleet.records(OPEN_FINDINGS):
        finding_detail(service.coordinator.store, finding, fleet.now)  # Raises if it is unknown.
        if not undo:
            raise UserError(f"finding {finding} is closed. Only an open one takes a verdict")
    seen = len(fleet.effects.events)
    if undo and not given:
        raise UserError(f"finding {finding} has no verdict to undo")
    if undo and given and verdict not in (None, given["verdict"]):
        raise UserError(f"the verdict on finding {finding} is {given['verdict']}, not {verdict}")
    core.findings.judge(finding, None if undo else verdict, note)
    return fleet.effects.events[seen:]
