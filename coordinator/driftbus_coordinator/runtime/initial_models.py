"""Reading what `coordinator.initial_model` names: one model file, or a folder with one for each
cluster."""

import contextlib
import logging
from pathlib import Path

from driftbus_coordinator.core.records import SHARED
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import InitialCluster
from driftbus_coordinator.export.model_file import only_shared, read_cluster, read_model
from driftbus_coordinator.storage.store import Store
from driftbus_shared import migration
from driftbus_shared.errors import UserError
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec

log = logging.getLogger(__name__)


def initial_model(path: Path | None, spec: FleetSpec, store: Store) -> Model | None:
    """The file may date from a spec that the store has had before, and is then converted too."""
    if path is None or path.is_dir() or only_shared(path):
        return None
    try:
        return read_model(path, spec)
    except UserError:
        for former in filter(None, (store.spec(), *store.former_specs())):
            if former.model.hidden == spec.model.hidden and not migration.obstacles(
                former.data, spec
            ):
                with contextlib.suppress(UserError):
                    return migration.convert_model(read_model(path, former), former.data, spec)
        raise


def initial_clusters(
    settings: CoordinatorSettings, spec: FleetSpec, store: Store
) -> list[InitialCluster]:
    """For a fleet that has never had a cluster. It keeps a shared model that it already has."""
    if settings.initial_model and spec.has_noised_sums:
        raise UserError("coordinator.initial_model does not go with privacy.epsilon: remove one")
    clusters = _read_clusters(settings, spec, store)
    if any(one.shared for one in clusters) and not spec.has_shared_models:
        log.warning(
            "the shared model in %s is left out, since the policy %s has none here",
            settings.initial_model,
            spec.policy.name,
        )
    return clusters


def _read_clusters(
    settings: CoordinatorSettings, spec: FleetSpec, store: Store
) -> list[InitialCluster]:
    folder = settings.initial_model
    if folder is None or store.has_had_clusters():
        return []
    files = model_files(folder) if folder.is_dir() else [folder]
    if files and all(map(only_shared, files)):
        return [] if store.records(SHARED) else [read_cluster(files[-1], spec)]
    if not folder.is_dir():
        with contextlib.suppress(UserError):  # `initial_model` converts it, or says what is wrong.
            one = read_cluster(folder, spec)
            return [InitialCluster(one.model, shared=one.shared)]
        return []
    if not files:
        raise UserError(f"coordinator.initial_model: {folder} has no .safetensors file")
    traits = spec.policy.traits
    for limit, whose in (
        (traits.max_clusters if traits.shares else 0, f"the policy {spec.policy.name!r} keeps"),
        (settings.max_clusters, "coordinator.max_clusters allows"),
    ):
        if limit is not None and len(files) > limit:
            raise UserError(
                f"coordinator.initial_model: each model in {folder} starts a cluster. There "
                f"are {len(files)}, and {whose} {limit or 'none'}. Name one file, or remove some"
            )
    return [read_cluster(file, spec) for file in files]


def model_files(folder: Path) -> list[Path]:
    """In the order in which they become clusters: cluster-9 comes before cluster-10."""
    return sorted(folder.glob("[!.]*.safetensors"), key=lambda file: (len(file.name), file.name))
