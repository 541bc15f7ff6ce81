from driftbus_coordinator.service import Service


def run(service: Service, cluster: int, version: int) -> int:
    """Publish a stored version's model as the cluster's next version, and return its number."""
    store, core = service.node.store, service.node.core
    old = store.find(cluster, version)
    live = core.fleet.state.clusters[cluster]
    core.lifecycle.roll_back(live, version, store.model(cluster, version), old.loss)
    service.flush()
    return live.version
