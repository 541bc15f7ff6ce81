"""MDDM-G: weights grow geometrically, as ratio^i."""

from collections.abc import Mapping

from pydantic import Field

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._mddm import Mddm
from driftbus_agent.detectors._options import WindowOptions, read_options


class Options(WindowOptions):
    ratio: float = Field(1.01, ge=1)


def detector(options: Mapping[str, float]) -> Detector:
    o = read_options(options, Options)
    return Mddm([o.ratio ** (i + 1 - o.window) for i in range(o.window)], o.delta)
