"""MDDM-A: weights grow arithmetically, as 1 + i · difference."""

from collections.abc import Mapping

from pydantic import Field

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._mddm import Mddm
from driftbus_agent.detectors._options import WindowOptions, read_options


class Options(WindowOptions):
    difference: float = Field(0.01, ge=0, le=1e6)


def detector(options: Mapping[str, float]) -> Detector:
    o = read_options(options, Options)
    return Mddm([1 + i * o.difference for i in range(o.window)], o.delta)
