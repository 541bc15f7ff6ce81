from driftbus_coordinator.core.records import NAMES, ClusterName
from driftbus_coordinator.runtime.service import CoordinatorService


def run(service: CoordinatorService, cluster: int, name: str | None, alert: bool) -> int:
    """Name a cluster, or with None take its name away. A merged id stands for the live one."""
    fleet = service.coordinator.core.fleet
    live = fleet.resolve(cluster)
    id = live.id if live else service.coordinator.store.find(cluster).cluster
    if name is None:
        fleet.event("unnamed", cluster=id)
        fleet.drop(NAMES, str(id))
    else:
        fleet.put(NAMES, str(id), ClusterName(name=name, alert=alert))
        fleet.event("named", cluster=id, alert=alert)
    fleet.publish_catalog()
    return id
