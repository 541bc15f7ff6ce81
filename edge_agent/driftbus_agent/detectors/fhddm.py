"""FHDDM: the accuracy in a sliding window falls √(ln(1 / δ) / 2n) below its highest.

Pesaranghader and Viktor, "Fast Hoeffding Drift Detection Method for Evolving Data Streams", 2016.
"""

from collections.abc import Mapping

from river.drift.binary import FHDDM

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._options import WindowOptions, read_options
from driftbus_agent.detectors._river import Slides


def detector(options: Mapping[str, float]) -> Detector:
    o = read_options(options, WindowOptions)
    return Slides(FHDDM(o.window, o.delta), memory=o.window)
