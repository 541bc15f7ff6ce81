"""CPU time per row of a device that only monitors."""

from time import thread_time

import numpy as np

from driftbus_lab.bench.speed.job import job_spec
from driftbus_lab.bench.speed.steps import TimedFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.errors import DriftbusError
from driftbus_shared.model import Array

_DEVICES = 3
_CAUSES = 4


class MonitoringFleet(TimedFleet):
    """Three healthy devices whose `columns` follow a few common causes, with noise. Each has ten
    rows and two ticks a second, and is mature after its `settling` rows."""

    def __init__(self, columns: int, samples: int = 1280, settling: int = 2500) -> None:
        self._rng, self._samples = np.random.default_rng(0), samples
        self._loadings = self._rng.standard_normal((_CAUSES, columns))
        spec = job_spec(data={"features": [f"x{n}" for n in range(columns)]})
        no_labels = np.full(settling, np.nan)
        streams = {f"device-{n}": Stream(self._draw(settling), no_labels) for n in range(_DEVICES)}
        super().__init__(Plan(spec, streams))
        for agent in self._agents:
            if agent.monitor.alone or agent.monitor.unjudged():
                raise DriftbusError(f"{agent.device} does not yet judge by the fleet's normal")

    def __call__(self) -> float:
        simulation, self._seconds = self.simulation, 0.0
        each = simulation.steps_per_tick
        ticks = self._samples // each
        for _ in range(ticks):
            simulation.steps += each
            for agent in self._agents:
                now, rows = simulation.now, self._draw(each).tolist()
                start = thread_time()
                agent.tick(now)
                for row in rows:
                    agent.observe(row)
                self._seconds += thread_time() - start
            self._exchange()
        return self._seconds / (ticks * each * _DEVICES)

    def _draw(self, count: int) -> Array:
        signal = self._rng.standard_normal((count, _CAUSES)) @ self._loadings
        return 20 + signal + 0.3 * self._rng.standard_normal(signal.shape)
