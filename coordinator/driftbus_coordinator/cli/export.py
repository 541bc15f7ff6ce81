from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option
from driftbus_shared.errors import UserError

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
    """Write the model of CLUSTER, with its scaling, as safetensors and ONNX.

    VERSION is one that `driftbus history` lists, by default the newest. ONNX is for the built-in
    MLP only. The coordinator may be running or not.
    """
    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.export.model_file import Provenance, write_model
    from driftbus_coordinator.export.onnx_file import write_onnx
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.model import model_problem

    config = load_config(config_path)
    with open_store(config.coordinator) as store:
        version = store.find(cluster, version).version
        model = store.model(cluster, version)
        spec = store.spec() or config.spec  # fleet.toml may have been edited since
    if problem := model_problem(spec, model):
        raise UserError(f"cluster {cluster} does not fit the spec that was last served: {problem}")
    paths = _paths(out, f"{spec.fleet}-cluster{cluster}-v{version}", bool(spec.model.tensors))
    for path in paths:
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists. Choose another --out, or pass --overwrite")
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {paths[0].parent}: {error.strerror}") from None
    for path in paths:
        write = write_onnx if path.suffix.lower() == _ONNX else write_model
        write(path, spec, model, Provenance(fleet=spec.fleet, cluster=cluster, version=version))
        click.echo(path)


def _paths(out: Path, stem: str, custom: bool) -> list[Path]:
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix == _ONNX and custom:
        raise UserError(
            "only the built-in MLP can be written as ONNX, as the coordinator does not have a"
            " custom module's code. Export safetensors, and load them into the module"
        )
    if suffix in (_SAFETENSORS, _ONNX):
        return [out]
    if suffix[1:].isalpha():
        raise UserError(
            f"--out {out}: a file must end in {_SAFETENSORS} or {_ONNX}. If this is to be a folder,"
            " make it first"
        )
    return [out / f"{stem}{end}" for end in ([_SAFETENSORS] if custom else [_SAFETENSORS, _ONNX])]
