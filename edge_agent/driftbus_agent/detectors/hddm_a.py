"""HDDM-A: Hoeffding's bound on the mean error before and after the best cut point.

Frías-Blanco et al., "Online and Non-Parametric Drift Detection Methods Based on Hoeffding's
Bounds", 2015.
"""

from collections.abc import Mapping

from river.drift.binary import HDDMA

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._options import read_options
from driftbus_agent.detectors._river import HddmOptions, Warns


def detector(options: Mapping[str, float]) -> Detector:
    return Warns(HDDMA(**read_options(options, HddmOptions).model_dump()))
