"""FHDDMS: FHDDM on a long window and on a short one. The short one is what is retrained on.

Pesaranghader, Viktor and Paquet, "Reservoir of Diverse Adaptive Learners and Stacking Fast
Hoeffding Drift Detection Methods for Evolving Data Streams", 2018.
"""

from collections.abc import Mapping
from typing import Self

from pydantic import model_validator
from river.drift.binary import FHDDM

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._options import Window, WindowOptions, read_options
from driftbus_agent.detectors._river import Slides


class Options(WindowOptions):
    window: Window = 100
    short_window: Window = 25

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.short_window > self.window:
            raise ValueError("short_window must not exceed window")
        return self


def detector(options: Mapping[str, float]) -> Detector:
    o = read_options(options, Options)
    return Slides(FHDDM(o.window, o.delta, o.short_window), memory=o.short_window)
