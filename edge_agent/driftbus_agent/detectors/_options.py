"""Checking `policy.retrain.detector_options`."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from pydantic import Field

from driftbus_shared.config import Frozen, parse

Probability = Annotated[float, Field(gt=0, lt=1)]
Window = Annotated[int, Field(ge=2, le=100_000)]

T = TypeVar("T", bound=Frozen)


class WindowOptions(Frozen):
    """A test on the last `window` outcomes, at confidence 1 − `delta`."""

    window: Window = 25
    delta: Probability = 1e-6


def read_options(options: Mapping[str, float], kind: type[T]) -> T:
    return parse(options, kind, f"detector options ({', '.join(kind.model_fields)})")
