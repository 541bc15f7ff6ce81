"""A device's configuration folder, made from its bundle.

`agent.toml` is written once and is then the operator's. The password, the CA and the spec lie in
files beside it, so that a newer bundle can replace them without touching it.
"""

import json
import ssl
from dataclasses import dataclass
from pathlib import Path

from driftbus_agent.config import load_config
from driftbus_agent.inputs.file import is_device
from driftbus_agent.storage.spec_file import spec_bytes
from driftbus_shared.bundle import Bundle
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically

CONFIG, PASSWORD, CA, SPEC = "agent.toml", "password", "ca.crt", "spec.json"


@dataclass(frozen=True)
class Layout:
    """`folder` is where to write. The other two are paths as the running agent will see them."""

    folder: Path
    state_dir: Path
    samples: Path
    rate: float | None = None
    baud: int | None = None


def check(bundle: Bundle, folder: Path) -> None:
    """Refuse, before anything is written, what would not work or would destroy something."""
    try:
        ssl.create_default_context(cadata=bundle.ca or "none")
    except (ssl.SSLError, TypeError):
        raise UserError("the bundle's CA certificate is damaged: copy the bundle again") from None
    if not (folder / CONFIG).exists():
        for name in (PASSWORD, CA, SPEC):
            if (folder / name).exists():
                raise UserError(f"{folder / name} is in the way, and no {CONFIG} lies beside it")
        return
    present = load_config(folder / CONFIG)
    if (present.fleet, present.device) != (bundle.spec.fleet, bundle.device):
        raise UserError(
            f"{folder / CONFIG} is for {present.device} in the fleet {present.fleet}, but this "
            f"bundle is for {bundle.device} in {bundle.spec.fleet}. To replace it, first move "
            f"{folder} and {present.state_dir} away"
        )


def write(bundle: Bundle, layout: Layout) -> bool:
    """Returns whether `agent.toml` is new."""
    folder = layout.folder
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if new := not (folder / CONFIG).exists():
        write_atomically(folder / CONFIG, _text(bundle, layout).encode(), 0o644)
    write_atomically(folder / PASSWORD, f"{bundle.password}\n".encode())
    write_atomically(folder / CA, bundle.ca.encode(), 0o644)
    write_atomically(folder / SPEC, spec_bytes(bundle.spec), 0o644)
    return new


def differences(bundle: Bundle, folder: Path) -> list[str]:
    """The keys of a kept `agent.toml` that do not lead to this bundle's login."""
    broker = load_config(folder / CONFIG).broker
    wanted = {
        "url": (bundle.url, bundle.url),
        "username": (bundle.username, bundle.username),
        "password_file": (folder.absolute() / PASSWORD, PASSWORD),
        "ca_file": (folder.absolute() / CA, CA),
    }
    return [
        f"broker.{key} = {_quoted(spelt)}"
        for key, (value, spelt) in wanted.items()
        if getattr(broker, key, None) != value
    ]


def _quoted(value: object) -> str:
    """JSON's escapes are TOML's too."""
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", r"\u007f")


def _text(bundle: Bundle, layout: Layout) -> str:
    stream = is_device(layout.samples) or layout.samples.is_fifo()
    kind = 'kind = "file"' if stream or layout.rate or layout.baud else 'kind = "follow"'
    rate = f"rate = {layout.rate}\n" if layout.rate else ""
    baud = f"baud = {layout.baud}\n" if layout.baud else ""
    return f"""\
format = 1
fleet = "{bundle.spec.fleet}"
device = "{bundle.device}"
state_dir = {_quoted(layout.state_dir)}
spec = "{SPEC}"

[broker]
url = {_quoted(bundle.url)}
username = {_quoted(bundle.username)}
password_file = "{PASSWORD}"
ca_file = "{CA}"

[input]
{kind}
{rate}{baud}path = {_quoted(layout.samples)}
"""
