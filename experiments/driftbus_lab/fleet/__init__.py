"""Runs the real agent and coordinator cores as a fleet, over MQTT or over a simulated bus."""

import asyncio
import sys

from driftbus_lab.overlap import devices_at_once
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared.errors import UserError, unknown

_DEVICES_PER_PROCESS = 3
"""With fewer in a step, passing each step to a process costs about what the process saves."""


def run_fleet(
    plan: Plan,
    transport: str = "mqtt",
    broker: str | None = None,
    observer: Observer | None = None,
    cores: int = 1,
) -> Record:
    """`broker` is the URL of one to use, in place of a private one.

    Only a fleet in memory uses several `cores`. Its record does not depend on their number.
    """
    observer = observer or Observer()
    if transport == "memory":
        from driftbus_lab.fleet.memory import MemoryFleet
        from driftbus_lab.fleet.spread import SpreadFleet

        if broker:
            raise UserError("--broker needs --transport mqtt")
        busy = devices_at_once(plan.streams.values()) if cores > 1 else 1
        if (processes := min(cores, round(busy / _DEVICES_PER_PROCESS))) > 1:
            return SpreadFleet(plan, observer, processes).run()
        return MemoryFleet(plan, observer, stored=False).run()
    if transport != "mqtt":
        raise unknown("transport", transport, ["mqtt", "memory"])
    from driftbus_lab.fleet.mqtt import MqttFleet, reach_broker

    # The link watches sockets, which Windows's default event loop cannot.
    loop = asyncio.SelectorEventLoop if sys.platform == "win32" else None
    with reach_broker(broker, observer) as settings, asyncio.Runner(loop_factory=loop) as runner:
        return runner.run(MqttFleet(plan, observer, settings).run())
