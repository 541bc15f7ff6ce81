"""Copying the models that a spec's `initial_model` names to where its configuration is copied.

The coordinator may be unable to see the spec's folder. Under Compose, only `init` does.
"""

from dataclasses import dataclass
from pathlib import Path

from driftbus_coordinator.config import load_config
from driftbus_coordinator.runtime.initial_models import model_files
from driftbus_shared.config import read_toml
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically


@dataclass(frozen=True)
class ModelCopy:
    folder: Path
    """Holds the copies and nothing else. Like `target`, it is relative to the configuration."""
    target: Path
    """The copied configuration's `initial_model`: that folder, or the one file in it."""
    files: dict[str, bytes]

    def write(self, beside: Path) -> bool:
        """Returns whether anything changed. Earlier copies go, as each would start a cluster."""
        folder = beside / self.folder
        earlier = {file.name: file.read_bytes() for file in model_files(folder)}
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            if earlier.get(name) != content:
                write_atomically(folder / name, content, 0o644)
        for name in earlier.keys() - self.files.keys():
            (folder / name).unlink()
        return earlier != self.files


def read_models(spec: Path, spec_dir: Path, config: Path) -> ModelCopy | None:
    """None if the spec names no model, or one that the coordinator finds without a copy."""
    if load_config(spec).coordinator.initial_model is None:
        return None
    named = Path(read_toml(spec)["coordinator"]["initial_model"])
    if named.is_absolute() or (config.parent / named).exists():
        return None
    source, folder = spec_dir / named, Path("initial-models", config.stem)
    try:
        if source.is_dir():
            files = {file.name: file.read_bytes() for file in model_files(source)}
            if not files:
                raise UserError(
                    f"coordinator.initial_model: {source} has no .safetensors file that this "
                    "user can see"
                )
            return ModelCopy(folder, folder, files)
        name = source.with_suffix(".safetensors").name
        return ModelCopy(folder, folder / name, {name: source.read_bytes()})
    except OSError as error:
        raise UserError(
            f"coordinator.initial_model: cannot read {error.filename}: {error.strerror}. Under "
            "Compose, the models must be in the spec's folder or below it, and readable by user "
            "1883. A fleet that has its clusters needs them no more: remove that key"
        ) from None
