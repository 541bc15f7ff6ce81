"""What detecting, adapting and selecting a cluster cost a device."""

from collections.abc import Mapping

from driftbus_lab.scoring.spread import Spread, spread
from driftbus_shared.config import Frozen


class DeviceCosts(Frozen):
    """One device's mean milliseconds per call, and mean samples retrained on per adaptation.

    None where the device never did it.
    """

    detect_ms: float | None = None
    adapt_ms: float | None = None
    select_ms: float | None = None
    memory: float | None = None


class Costs(Frozen):
    """Across devices."""

    detect_ms: Spread | None
    adapt_ms: Spread | None
    select_ms: Spread | None
    memory: Spread | None


def costs_across(devices: Mapping[str, DeviceCosts]) -> Costs:
    return Costs(
        **{
            name: spread(getattr(costs, name) for costs in devices.values())
            for name in Costs.model_fields
        }
    )
