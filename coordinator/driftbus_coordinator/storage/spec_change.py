"""Carrying the stored clusters over to a changed spec, or refusing it."""

from driftbus_coordinator.core.records import FORMER_SPECS, SHARED, SharedRecord
from driftbus_coordinator.core.state import FleetState
from driftbus_coordinator.storage.database import Database
from driftbus_shared import codec, migration, shared_model
from driftbus_shared.errors import UserError
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec, ModelSpec

_FREE = {"precision"}


def stored_spec(db: Database) -> FleetSpec | None:
    """The spec that the coordinator last ran with."""
    rows = list(db.execute("SELECT spec FROM fleet"))
    return FleetSpec.model_validate_json(rows[0][0]) if rows else None


def to_convert_from(db: Database, spec: FleetSpec) -> FleetSpec | None:
    """The stored spec, if its models need converting. Raises if they cannot be run under `spec`.

    Training, rounds, precision and a policy's parameters may change freely.
    """
    ((clusters,),) = db.execute("SELECT count(*) FROM clusters")
    if (stored := stored_spec(db)) is None:
        return None
    if not (obstacles := _obstacles(stored, spec, clusters)):
        return stored if migration.needed(stored.data, spec.data) else None
    if not clusters:
        return None
    raise UserError(
        f"the configuration does not fit the models in {db.name}: {'; '.join(obstacles)}. "
        f"Change it back, or start with no clusters by {db.afresh}. "
        "`driftbus export` saves a model first"
    )


def convert(db: Database, old: FleetSpec, spec: FleetSpec) -> None:
    """Within a transaction. Every kept version is converted, so each can be rolled back to."""
    for key in list(db.execute("SELECT cluster, version FROM versions")):
        ((blob,),) = db.execute("SELECT model FROM versions WHERE cluster = ? AND version = ?", key)
        model = migration.convert_model(codec.from_blob(blob, Model), old.data, spec)
        db.execute(
            "UPDATE versions SET model = ? WHERE cluster = ? AND version = ?",
            (codec.to_blob(model), *key),
        )
    if migration.relearns_target(old.data, spec.data):
        db.execute("UPDATE clusters SET loss = NULL")


def remember(state: FleetState, old: FleetSpec | None, spec: FleetSpec) -> set[tuple[str, str]]:
    """Keep the records of earlier specs up to date, and say which have changed."""
    # Release 0.2.0 stored copies of its devices' normals by position. Each sends its own again.
    records, changed = state.records, {("normal", name) for name in state.records.get("normal", ())}
    if changed:
        records["normal"] = {}
    if old:
        key = str(migration.fingerprint(old.data))
        records.setdefault(FORMER_SPECS.kind, {})[key] = old.model_dump(mode="json")
        changed.add((FORMER_SPECS.kind, key))
    for key, record in list(records.get(SHARED.kind, {}).items()):
        if (converted := _shared_under(spec, record, old)) is not record:
            changed.add((SHARED.kind, key))
            records[SHARED.kind][key] = converted
            if converted is None:
                del records[SHARED.kind][key]
    return changed


def _shared_under(
    spec: FleetSpec, record: SharedRecord, old: FleetSpec | None
) -> SharedRecord | None:
    """None if no device would serve it. A fleet without clusters may change its spec in any way."""
    layout = migration.fingerprint(spec.data)
    if not spec.has_shared_models or not (old or record.layout == layout):
        return None
    if old is None:
        return record
    if migration.relearns_target(old.data, spec.data):
        return None
    models = [
        (v, model and shared_model.convert(model, old.data, spec)) for v, model in record.models
    ]
    return record.model_copy(update={"layout": layout, "models": models})


def _obstacles(stored: FleetSpec, spec: FleetSpec, clusters: int) -> list[str]:
    old, new = (s.model_dump(mode="json") for s in (stored, spec))
    keys = [("data", key) for key in migration.obstacles(stored.data, spec)]
    kept = [key for key in ModelSpec.model_fields if key not in _FREE]
    if stored.model.fixed:  # Its values come, go and move with the inputs.
        kept.remove("fixed")
        if migration.convert_scaling(stored.model.fixed, stored.data, spec) != spec.model.fixed:
            keys.append(("model", "fixed"))
    keys += [("model", key) for key in kept if old["model"][key] != new["model"][key]]
    found = [f"fleet was {stored.fleet!r}"] if spec.fleet != stored.fleet else []
    found += [f"{table}.{key} was {old[table].get(key, {})!r:.200}" for table, key in keys]
    if clusters and spec.privacy.epsilon:
        found.append("privacy.epsilon was not set, and a fleet with a budget has no clusters")
    if (limit := spec.policy.traits.max_clusters) is not None and clusters > limit:
        found.append(
            f"policy.name was {stored.policy.name!r}, and {spec.policy.name!r} "
            f"cannot keep {clusters} {'cluster' if clusters == 1 else 'clusters'}"
        )
    return found
