"""Each device's error over time, in bounded memory. It is stored a few devices at a time."""

import base64
from array import array

import numpy as np

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ERROR_CURVES

POINTS = 96


class ErrorCurves:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._curves: dict[str, array[float]] = {}
        """Times and losses, in turns."""
        self._unstored: dict[str, None] = {}
        """Those that have changed, the one that has waited longest first."""

    def load(self) -> None:
        for name, text in self._fleet.records(ERROR_CURVES).items():
            pairs = np.frombuffer(base64.b64decode(text), ">f8").reshape(-1, 2)
            self._curves[name] = array("d", pairs[pairs[:, 0] <= self._fleet.now].flat)

    def since(self, name: str, start: float) -> list[tuple[float, float]]:
        curve = self._curves.get(name, ())
        return [point for point in zip(curve[::2], curve[1::2], strict=True) if point[0] >= start]

    def extend(self) -> None:
        """Add what devices have said since. A full curve loses every other point of its older
        half."""
        devices = self._fleet.state.devices
        for name in self._curves.keys() - devices.keys():
            del self._curves[name]
            self._unstored.pop(name, None)
            self._fleet.drop(ERROR_CURVES, name)
        for name, device in devices.items():
            if device.loss is None or not device.online:
                continue
            curve = self._curves.setdefault(name, array("d"))
            if not curve or curve[-2] != device.heard:
                curve.extend((device.heard, device.loss))
                self._unstored[name] = None
            if len(curve) > 2 * POINTS:
                for at in range(POINTS - 2, 0, -4):
                    del curve[at : at + 2]

    def store(self, most: int | None = None) -> None:
        for name in list(self._unstored)[:most]:
            del self._unstored[name]
            packed = np.asarray(self._curves[name], ">f8").tobytes()
            self._fleet.put(ERROR_CURVES, name, base64.b64encode(packed).decode())
