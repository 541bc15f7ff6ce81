"""The files from which a real fleet starts where a run ended."""

from collections import Counter
from pathlib import Path

import tomli_w

from driftbus_coordinator.export.model_file import Provenance, Training, write_model
from driftbus_lab.plan import Record
from driftbus_shared.spec import FleetSpec

MODELS = "models"


def write_toml(path: Path, **values: object) -> None:
    path.write_text(tomli_w.dumps({"format": 1, **values}), encoding="utf-8")


def write_fleet(folder: Path, spec: FleetSpec, record: Record) -> None:
    """`fleet.toml`, and the last models of each cluster that was live at the end."""
    models = folder / MODELS
    for old in models.glob("cluster-*.safetensors"):
        old.unlink()
    newest = {v.cluster: v for v in record.versions if v.cluster in record.clusters}
    samples: Counter[int] = Counter()
    for event in record.events:
        if event["type"] == "aggregation":
            samples[event["cluster"]] += sum(part["count"] for part in event["contributions"])
    clusters = newest.keys() | record.shared.keys()
    for cluster in clusters:
        models.mkdir(exist_ok=True)
        last, shared = newest.get(cluster), record.shared.get(cluster)
        origin = Provenance(fleet=spec.fleet, cluster=cluster, version=last.version if last else 0)
        training = Training(samples=samples[cluster], loss=last.loss if last else None)
        file = models / f"cluster-{cluster}.safetensors"
        write_model(file, spec, last.model if last else None, origin, training, shared)
    values = spec.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    if len(newest) == 1 and not spec.policy.traits.curated:  # Every new device is put in it.
        values["coordinator"] = {"initial_model": f"{MODELS}/{file.name}"}
    elif clusters:
        values["coordinator"] = {"initial_model": MODELS}
    write_toml(folder / "fleet.toml", **values)
