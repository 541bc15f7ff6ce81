from driftbus_coordinator.runtime.service import CoordinatorService


def run(service: CoordinatorService, cluster: int, version: int) -> int:
    """Publish a stored version's model as the cluster's next version, and return its number."""
    store, core = service.coordinator.store, service.coordinator.core
    old = store.find(cluster, version)
    live = core.fleet.state.clusters[cluster]
    core.lifecycle.roll_back(live, version, store.model(cluster, version), old.loss)
    return live.version
