import asyncio
import base64
import time

from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import DriftbusError, UserError

_PATIENCE = 25.0
"""Seconds for one part. A call on the control socket may take 30."""
_WITHHELD = {
    "not_shared": (
        "{device} shares no evidence. Its owner can set evidence.share in its agent.toml, "
        "or run `edge-agent findings {finding}` on it"
    ),
    "not_kept": "{device} keeps no evidence: evidence.keep is false, or its log says why",
    "gone": (
        "{device} has no readings of finding {finding}. They were removed to keep within "
        "evidence.mib, or lost with its state, or it never recorded them"
    ),
}


async def run(
    service: CoordinatorService, device: str, finding: int, fetch: int, start: int
) -> dict[str, object]:
    """One part of a finding's readings. The wait before each repeat doubles, for slow links."""
    core = service.coordinator.core
    wait, due, deadline = core.fleet.spec.rounds.retry, 0.0, time.monotonic() + _PATIENCE
    part = None
    try:
        while not part:
            _check_reachable(service, device, finding)
            if (now := time.monotonic()) > deadline:
                raise DriftbusError(f"{device} did not answer within {_PATIENCE:g} s. Try again")
            if now >= due:
                core.evidence.ask(device, finding, fetch, start)
                service.flush()
                wait, due = 2 * wait, now + wait
            await asyncio.sleep(0.01)
            part = core.evidence.answer(device, fetch, start)
    finally:
        core.evidence.forget(device, fetch, start)
    if part.withheld:
        raise UserError(_WITHHELD[part.withheld].format(device=device, finding=finding))
    return {"readings": base64.b64encode(part.readings or b"").decode(), "size": part.size}


def _check_reachable(service: CoordinatorService, name: str, finding: int) -> None:
    if service.problem:
        raise DriftbusError(f"the coordinator cannot reach the broker: {service.problem}")
    if (device := service.coordinator.core.fleet.state.devices.get(name)) is None:
        raise UserError(f"{name} is no longer part of the fleet")
    if not device.reachable:
        state = "needs an upgrade" if device.online else "is offline"
        raise DriftbusError(
            f"{name} {state}, and only it has the readings. Ask again when it is back, "
            f"or run `edge-agent findings {finding}` on it"
        )
