"""When each cluster's model is refreshed in the library that all devices follow.

A young model changes fast, so versions 0, 1, 2, 4, 8… go out, and after that one per interval. So
does one that changes a cluster's own scaling, since borrowers choose by that. A byte budget keeps a
device's traffic from growing with the number of clusters.
"""

import math

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import Cluster


class ModelPublisher:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._published: dict[int, tuple[int, float]] = {}
        self._paid_until = -math.inf

    def publish(self, cluster: Cluster) -> None:
        """Publish now, whatever the budget."""
        fleet = self._fleet
        fleet.publish(fleet.topics.library(cluster.id), fleet.current(cluster), retain=True)
        self._published[cluster.id] = cluster.version, fleet.now
        seconds = len(fleet.effects.publications[-1].payload) / fleet.settings.library_budget
        saved_up = fleet.now - fleet.settings.library_interval
        self._paid_until = max(self._paid_until, saved_up) + seconds

    def clock_set(self, seconds: float) -> None:
        self._paid_until += seconds
        self._published = {id: (v, time + seconds) for id, (v, time) in self._published.items()}

    def refresh(self) -> None:
        """Publish what is due and affordable, longest waiting first."""
        fleet = self._fleet
        clusters = fleet.state.clusters
        self._published = {
            id: published for id, published in self._published.items() if id in clusters
        }
        for id, (version, time) in sorted(self._published.items(), key=lambda item: item[1][1]):
            cluster = clusters[id]
            doubled = cluster.version.bit_length() > version.bit_length()
            aged = cluster.version > version and fleet.now - time >= fleet.settings.library_interval
            then = cluster.scalings.get(version, cluster.model.scaling)
            rescaled = fleet.summed_scaling(id) is not None and then != cluster.model.scaling
            if (doubled or aged or rescaled) and fleet.now >= self._paid_until:
                self.publish(cluster)
