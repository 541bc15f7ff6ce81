"""The fleet spec as a file: supplied by the operator, or cached in the state directory."""

import json
from pathlib import Path

from driftbus_agent.config import FORMAT, check_format
from driftbus_shared.config import parse, read_toml
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec

_NOT_SPEC = ("format", "broker", "watch", "coordinator", "web")


def read_spec(path: Path) -> FleetSpec:
    """Read the spec's keys from JSON or TOML. A whole fleet.toml will do."""
    if path.suffix == ".toml":
        values = read_toml(path)
    else:
        try:
            values = json.loads(path.read_bytes())
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise UserError(f"{path}: expected a JSON object with the spec's keys")
    check_format(values, path)
    return parse({k: v for k, v in values.items() if k not in _NOT_SPEC}, FleetSpec, str(path))


def spec_bytes(spec: FleetSpec) -> bytes:
    values = {"format": FORMAT, **spec.model_dump(mode="json", exclude_none=True)}
    return json.dumps(values, indent=2).encode() + b"\n"
