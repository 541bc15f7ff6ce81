"""Reading what `coordinator.initial_model` names: one model file, or a folder with one for each
cluster."""

import contextlib
from pathlib import Path

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import InitialCluster
from driftbus_coordinator.export.model_file import read_model, read_training
from driftbus_coordinator.storage.store import Store
from driftbus_shared import migration
from driftbus_shared.errors import UserError
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec


def initial_model(path: Path | None, spec: FleetSpec, store: Store) -> Model | None:
    """The file may date from a spec that the store has had before, and is then converted too."""
    if path is None or path.is_dir():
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
    """Only a fleet that has never had a cluster reads the folder."""
    folder = settings.initial_model
    if folder is None or not folder.is_dir() or store.has_had_clusters():
        return []
    files = model_files(folder)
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
    return [_cluster(file, spec) for file in files]


def model_files(folder: Path) -> list[Path]:
    """In the order in which they become clusters: cluster-9 comes before cluster-10."""
    return sorted(folder.glob("[!.]*.safetensors"), key=lambda file: (len(file.name), file.name))


def _cluster(file: Path, spec: FleetSpec) -> InitialCluster:
    model, (training, version) = read_model(file, spec), read_training(file)
    return InitialCluster(model, training.loss, training.samples, version)
