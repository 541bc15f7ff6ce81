"""The device's copies of the live clusters' models."""

from driftbus_shared.masked_sums import MIN_MEMBERS
from driftbus_shared.messages import Catalog, Held, SharedVersion, Version
from driftbus_shared.shared_model import MEMORY


class ModelCache:
    """`revision` changes whenever a model does, or the device's cluster or live trainer.

    So a policy can cache what it derives from them.
    """

    def __init__(self) -> None:
        self.models: dict[int, Version] = {}
        self.blank: dict[int, Version] = {}
        """Untrained ones, which are nothing for a policy to test or serve."""
        self.clusters: tuple[int, ...] = ()
        self.shared: dict[int, SharedVersion] = {}
        self.shared_serials: dict[int, int] = {}
        """By cluster, as the catalog lists them. Cluster 0 stands for a fleet that has none."""
        self.serial = 0
        self.revision = 0

    @property
    def every(self) -> dict[int, Version]:
        return self.models | self.blank

    @property
    def held(self) -> Held:
        return tuple((cluster, held.version) for cluster, held in self.every.items())

    @property
    def complete(self) -> bool:
        return len(self.models) + len(self.blank) == len(self.clusters)

    def has(self, versions: Held) -> bool:
        """Whether it holds these versions or later ones, of the clusters that are still live."""
        every = self.every
        return all(
            cluster in every and every[cluster].version >= version
            for cluster, version in versions
            if cluster in self.clusters
        )

    def take_catalog(self, catalog: Catalog) -> None:
        if catalog.serial > self.serial:
            self.serial, self.clusters = catalog.serial, tuple(dict.fromkeys(catalog.clusters))
            self.models = {c: held for c, held in self.models.items() if c in self.clusters}
            self.blank = {c: held for c, held in self.blank.items() if c in self.clusters}
            self.shared_serials = dict(catalog.shared or ())
            by_serial = {held.serial: held for held in self.shared.values()}
            self.shared = {  # One that has passed to another cluster has kept its serial.
                cluster: held.model_copy(update={"cluster": cluster})
                for cluster, serial in self.shared_serials.items()
                if (held := by_serial.get(serial) or self.shared.get(cluster))
            }
            self.revision += 1

    def lacks_shared(self, cluster: int) -> bool:
        held = self.shared.get(cluster)
        return (held.serial if held else 0) < self.shared_serials.get(cluster, 0)

    def labels_per_member(self, cluster: int) -> float:
        """Behind the cluster's shared model, or 0 if none is held. However old the model is, a
        generation is due once the members' memories are new."""
        shared, version = self.shared.get(cluster), self.models.get(cluster)
        if not (shared and version):
            return 0
        return min(shared.labels / max(version.members, MIN_MEMBERS), 2 * MEMORY)

    def take_shared(self, version: SharedVersion) -> None:
        held = self.shared.get(version.cluster)
        if version.cluster in self.shared_serials and (not held or version.serial > held.serial):
            self.shared[version.cluster] = version
            self.revision += 1

    def take_version(self, version: Version) -> None:
        held = self.every.get(version.cluster)
        if version.cluster in self.clusters and (held is None or version.version > held.version):
            self.blank.pop(version.cluster, None)
            (self.blank if version.blank else self.models)[version.cluster] = version
            self.revision += 1

    def clear(self) -> None:
        self.models, self.clusters, self.serial = {}, (), 0
        self.blank, self.shared, self.shared_serials = {}, {}, {}
        self.revision += 1
