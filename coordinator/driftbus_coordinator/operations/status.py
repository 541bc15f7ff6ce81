from typing import Any

from driftbus_coordinator.service import Service
from driftbus_coordinator.status import describe


def run(service: Service) -> dict[str, Any]:
    return describe(service)
