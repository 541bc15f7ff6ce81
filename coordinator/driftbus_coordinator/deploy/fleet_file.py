"""The part of `fleet.toml` that `driftbus init` writes. The operator's own text stays as it is."""

import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from driftbus_coordinator.config import load_config
from driftbus_coordinator.deploy.model_copy import ModelCopy
from driftbus_shared.accounts import account
from driftbus_shared.broker import Address
from driftbus_shared.config import read_toml
from driftbus_shared.errors import UserError

_BEGIN = "# From here on, `driftbus init` rewrites this file."
_END = "# End of what `driftbus init` rewrites."
_BLOCK = re.compile(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}\n?", re.DOTALL)
_COPY = "# A copy made by `driftbus init --spec`. Edit the original instead.\n"


def draft(
    config: Path,
    spec: Path | None,
    fleet: str | None,
    web_host: str | None,
    store: str | None,
    models: ModelCopy | None,
) -> str:
    """The configuration before its logins: a copy of `spec`, the file itself, or the example."""
    if store and spec is None:
        raise UserError(f"--store needs --spec; otherwise set coordinator.store in {config}")
    if spec is not None:
        return _copy(spec, config, fleet, web_host, store, models)
    if config.exists():
        present = load_config(config)
        if fleet not in (None, present.fleet):
            raise UserError(
                f"{config} is for the fleet {present.fleet!r}. Change the name there, or add "
                f"a second fleet with --config {fleet}.toml"
            )
        if web_host not in (None, present.web.host):
            raise UserError(f"{config} exists: set web.host there instead of --web-host")
        return config.read_text(encoding="utf-8-sig")
    fleet = fleet or "example"
    example = resources.files(__package__).joinpath("example.toml").read_text()
    tables = tomli_w.dumps(_settle({}, fleet, web_host))
    return example.replace('fleet = "example"', f'fleet = "{fleet}"') + "\n" + tables


def _copy(
    spec: Path,
    config: Path,
    fleet: str | None,
    web_host: str | None,
    store: str | None,
    models: ModelCopy | None,
) -> str:
    fleet = fleet or load_config(spec).fleet
    if config.exists() and not config.read_bytes().startswith(_COPY.encode()):
        raise UserError(f"--spec would overwrite {config}. Move that away, or leave out --spec")
    values = {k: v for k, v in read_toml(spec).items() if k not in ("broker", "watch")}
    if models:
        values["coordinator"]["initial_model"] = str(models.target)
    if store:
        values.setdefault("coordinator", {})["store"] = store
    return _COPY + tomli_w.dumps(_settle({**values, "fleet": fleet}, fleet, web_host))


def _settle(values: dict[str, Any], fleet: str, web_host: str | None) -> dict[str, Any]:
    values.setdefault("coordinator", {}).setdefault("state_dir", f"state/{fleet}")
    if web_host:
        values.setdefault("web", {})["host"] = web_host
    return values


def with_logins(text: str, address: Address) -> tuple[str, str | None]:
    """`text` with its `[broker]` and `[watch]`, and a warning if the operator's own differ."""
    own = tomllib.loads(_BLOCK.sub("", text))
    logins = {
        table: {
            "url": str(address),
            "username": username,
            "password_file": f"secrets/{username}.password",
            "ca_file": "secrets/ca.crt",
        }
        for table, username in (
            ("broker", account(own["fleet"], "coordinator")),
            ("watch", account(own["fleet"], "watch")),
        )
    }
    missing = {table: login for table, login in logins.items() if table not in own}
    block = f"{_BEGIN}\n{tomli_w.dumps(missing)}{_END}\n" if missing else ""
    text, replaced = _BLOCK.subn(lambda _: block, text, count=1)
    if block and not replaced:
        text = f"{text.rstrip()}\n\n{block}"
    kept = [f"[{table}]" for table, login in logins.items() if own.get(table, login) != login]
    if not kept:
        return text, None
    return text, (
        f"your own {' and '.join(kept)} was kept. To use the broker that was just set up, "
        "delete it and run `driftbus init` again"
    )
