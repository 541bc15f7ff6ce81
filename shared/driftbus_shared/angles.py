"""Arithmetic on angles in degrees, which may be written in any convention."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from driftbus_shared.model import Array

Degrees = TypeVar("Degrees", float, Array)


def wrapped(angle: Degrees) -> Degrees:
    """In [0, 360). The first remainder of a tiny negative angle rounds to 360."""
    return angle % 360.0 % 360.0


def difference(angle: Any, other: Any) -> Any:
    """`angle - other` the short way round, from -180 to 180. Each is a number or an array."""
    return (angle - other + 180.0) % 360.0 - 180.0


def subtraction(circular: bool) -> Callable[[Any, Any], Any]:
    """How to subtract two values of a column: around the circle, or along the line."""
    return difference if circular else operator.sub


def point(angle: float) -> tuple[float, float]:
    """Its sine and cosine."""
    radians = math.radians(wrapped(angle))
    return math.sin(radians), math.cos(radians)


def points(angles: Array) -> Array:
    """With a new last axis for the sine and the cosine."""
    radians = np.radians(angles)
    return np.stack([np.sin(radians), np.cos(radians)], axis=-1)


def direction(sine: float, cosine: float) -> float:
    """The reverse of `point`. The point need not lie on the circle."""
    return wrapped(math.degrees(math.atan2(sine, cosine)))


def directions(points: Array) -> Array:
    degrees: Array = np.degrees(np.arctan2(points[..., 0], points[..., 1]))
    return wrapped(degrees)


def unwrapped(angles: Array) -> Array:
    """Each within half a turn of their mean direction, so that a median or a spread makes sense."""
    centre = directions(points(angles).sum(axis=0))
    return np.asarray(centre + difference(angles, centre))
