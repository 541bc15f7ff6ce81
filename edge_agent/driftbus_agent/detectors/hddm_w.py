"""HDDM-W: as HDDM-A, on moving averages that give each new outcome the weight `lambda_val`."""

from collections.abc import Mapping

from river.drift.binary import HDDMW

from driftbus_agent.detectors import Detector
from driftbus_agent.detectors._options import Probability, read_options
from driftbus_agent.detectors._river import HddmOptions, Warns


class Options(HddmOptions):
    lambda_val: Probability = 0.05


def detector(options: Mapping[str, float]) -> Detector:
    return Warns(HDDMW(**read_options(options, Options).model_dump()))
