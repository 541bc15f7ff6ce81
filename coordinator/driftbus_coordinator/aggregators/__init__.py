"""Ways to combine a round's updates. Each module here has one function, `aggregate`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from driftbus_shared import plugins
from driftbus_shared.model import Weights

Aggregator: TypeAlias = Callable[[Sequence[Weights], Sequence[float]], Weights]
"""Takes the members' tensors and how many samples stand behind each.

The coordinator passes each update as one flat tensor.
"""


def load_aggregator(name: str) -> Aggregator:
    aggregate: Aggregator = plugins.load(__name__, name, "aggregator").aggregate
    return aggregate
