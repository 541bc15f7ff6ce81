"""MDDM-E: weights grow exponentially, as exp(i · rate)."""

import math
from collections.abc import Mapping

from pydantic import Field

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._mddm import Mddm
from driftbus_agent.detectors._options import WindowOptions, read_options


class Options(WindowOptions):
    rate: float = Field(0.01, ge=0)


def detector(options: Mapping[str, float]) -> Detector:
    o = read_options(options, Options)
    return Mddm([math.exp((i + 1 - o.window) * o.rate) for i in range(o.window)], o.delta)
