from pathlib import Path
from typing import TypeVar

import click

from driftbus_coordinator.cli._options import config_option
from driftbus_shared.errors import UserError

T = TypeVar("T")
_SAFETENSORS, _ONNX = ".safetensors", ".onnx"


@click.command("export")
@click.argument("cluster", type=int)
@click.argument("version", type=int, required=False)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=".",
    help="A folder, by default the current one; or one file that ends in .safetensors or .onnx.",
)
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@config_option
def command(
    cluster: int, version: int | None, out: Path, overwrite: bool, config_path: Path
) -> None:
    """Write the network and the shared model of CLUSTER, as safetensors and ONNX.

    VERSION is one that `driftbus history` lists, by default the newest. Of networks, only the
    built-in MLP is written as ONNX. CLUSTER 0 is the shared model of a fleet that has no cluster
    yet. The coordinator may be running or not.
    """
    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.core.records import BLANK, SHARED
    from driftbus_coordinator.export.model_file import Provenance, write_model
    from driftbus_coordinator.export.onnx_file import write_onnx
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.model import model_problem

    config = load_config(config_path)
    with open_store(config.coordinator) as store:
        record, model = store.records(SHARED).get(str(cluster)), None
        if str(cluster) in store.records(BLANK):
            raise UserError(
                f"cluster {cluster} is blank: under privacy.mask_weights it has no trained model "
                "until three members are at work in it"
            )
        if cluster or version or not (record and record.current):
            version = store.find(cluster, version).version
            model = store.model(cluster, version)
        spec = store.spec() or config.spec  # fleet.toml may have been edited since
    if model and (problem := model_problem(spec, model)):
        raise UserError(f"cluster {cluster} does not fit the spec that was last served: {problem}")
    origin = Provenance(fleet=spec.fleet, cluster=cluster, version=version or 0)
    shared = record.before(origin.version + 1) if record else None
    stem = f"{spec.fleet}-cluster{cluster}-v{origin.version}"
    graphs = {"": None if spec.model.tensors else model, "-shared": shared}
    custom = bool(model and spec.model.tensors)
    paths = _paths(out, stem, {end: one for end, one in graphs.items() if one}, custom)
    for path in paths:
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists. Choose another --out, or pass --overwrite")
    folder = next(iter(paths)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}") from None
    for path, graph in paths.items():
        if graph:
            write_onnx(path, spec, graph, origin)
        else:
            write_model(path, spec, model, origin, shared=shared)
        click.echo(path)
    if model and shared and paths.get(out):
        click.echo("This leaves out the shared model. Export to a folder for both.", err=True)
    elif record and record.current and not shared:
        click.echo("No shared model is kept from the time of this version.", err=True)
    elif spec.has_shared_models and not shared:
        click.echo("This cluster has no shared model yet.", err=True)
    if spec.has_shared_models:
        click.echo("What each device learns for itself, and its blend, are left out.", err=True)


def _paths(out: Path, stem: str, graphs: dict[str, T], custom: bool) -> dict[Path, T | None]:
    """Each file, with its model if it is ONNX. `graphs` has those by the end of their names."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix == _ONNX and custom:
        raise UserError(
            "only the built-in MLP can be written as ONNX, as the coordinator does not have a"
            " custom module's code. Export safetensors, and load them into the module"
        )
    if suffix in (_SAFETENSORS, _ONNX):
        return {out: next(iter(graphs.values())) if suffix == _ONNX else None}
    if suffix[1:].isalpha():
        raise UserError(
            f"--out {out}: a file must end in {_SAFETENSORS} or {_ONNX}. If this is to be a folder,"
            " make it first"
        )
    files = {out / f"{stem}{end}{_ONNX}": graph for end, graph in graphs.items()}
    return {out / f"{stem}{_SAFETENSORS}": None, **files}
