"""A site: one broker, and the `secrets` folder beside the configuration of each fleet it serves.

That folder is the record of who may log in: `ACCOUNT.password` for an account, and
`ACCOUNT.revoked` with the void password of one that was revoked. The broker's own file can be made
again from it.
"""

import ipaddress
import re
import secrets
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import Field

from driftbus_coordinator.deploy import rights
from driftbus_coordinator.deploy.rights import Account
from driftbus_shared.accounts import probe_of
from driftbus_shared.broker import Address, BrokerSettings
from driftbus_shared.config import ConfigPath, Frozen, parse, read_toml
from driftbus_shared.errors import UserError
from driftbus_shared.files import locked, write_atomically

_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")


def host_name(text: str) -> str:
    """A host name or IP address as a certificate spells it."""
    try:
        return str(ipaddress.ip_address(text.strip("[]").partition("%")[0]))
    except ValueError:
        pass
    try:
        name = text.encode("idna").decode().lower().removesuffix(".")
    except UnicodeError:
        name = ""
    labels = name.split(".")
    if len(name) > 253 or labels[-1].isdigit() or not all(map(_LABEL.fullmatch, labels)):
        raise UserError(
            f"{text!r} is not a host name or an IP address. Give it without a scheme or a port, "
            "as in hub.example.org"
        )
    return name


class SiteSettings(Frozen):
    """The options of `init`, kept so that later runs need no flags. Bundles name `hosts[0]`."""

    format: Literal[1] = 1
    hosts: tuple[str, ...] = Field(min_length=1)
    port: int = Field(8883, ge=1, le=65535)
    bind: str | None = None
    internal_host: str | None = None
    broker_dir: ConfigPath = Field(Path("mosquitto"), validate_default=True)
    plugin: Path

    @property
    def public(self) -> Address:
        return Address(self.hosts[0], self.port, tls=True)

    @property
    def local(self) -> Address:
        """The broker as seen from its own machine or container."""
        anywhere = self.bind in (None, "0.0.0.0", "::")
        return Address("localhost" if anywhere else str(self.bind), self.port, tls=True)

    @property
    def internal(self) -> Address:
        """The broker as the coordinator and the operator's commands see it."""
        return self.local._replace(host=self.internal_host or self.local.host)


class Site:
    def __init__(self, config: Path) -> None:
        self.folder = config.absolute().parent
        self.secrets = self.folder / "secrets"
        self.ca_file = self.secrets / "ca.crt"
        self.ca_key = self.secrets / "ca.key"
        self.settings_file = self.secrets / "site.toml"

    def locked(self) -> AbstractContextManager[None]:
        """Commands take turns: they share files, and the administrator's one connection."""
        return locked(self.secrets, wait=True)

    def settings(self) -> SiteSettings:
        if not self.settings_file.exists():
            raise UserError(f"there is no {self.settings_file}: run `driftbus init` first")
        values = read_toml(self.settings_file)
        if values.get("format") != 1:
            raise UserError(f"{self.settings_file} is not in format 1: upgrade Driftbus")
        return parse(values, SiteSettings, str(self.settings_file), self.folder)

    def save(self, settings: SiteSettings) -> None:
        values = settings.model_dump(mode="json", exclude_none=True)
        if settings.broker_dir.is_relative_to(self.folder):  # so that the folder can be moved
            values["broker_dir"] = str(settings.broker_dir.relative_to(self.folder))
        write_atomically(self.settings_file, tomli_w.dumps(values).encode())

    def password_file(self, username: str) -> Path:
        return self.secrets / f"{username}.password"

    def password(self, username: str) -> str:
        """The account's password, made up and stored on first use."""
        path = self.password_file(username)
        if not path.exists():
            write_atomically(path, f"{secrets.token_hex(24)}\n".encode())
        return path.read_text().strip()

    def accounts(self, username: str) -> list[Account]:
        """The account, after its probe if it has one: an interrupted run is repeated in full."""
        names = filter(None, (probe_of(username), username))
        return [Account(name, self.password(username), rights.of(name)) for name in names]

    def knows(self, username: str) -> bool:
        return self.password_file(username).exists() or self._void_file(username).exists()

    def revoke(self, username: str) -> list[Account]:
        """Void the password. Returns what stays of the account: its probe, without rights."""
        void = self._void_file(username)
        if self.password_file(username).exists():
            self.password_file(username).replace(void)
        if not (void.exists() and (probe := probe_of(username))):
            return []
        return [Account(probe, void.read_text().strip(), None)]

    def record(self) -> tuple[list[Account], set[str]]:
        """Every account that the broker should have, and the names that it must not."""
        valid, void = (
            {path.stem for path in self.secrets.glob(f"*.{kind}") if rights.of(path.stem)}
            for kind in ("password", "revoked")
        )
        accounts = [each for name in sorted(valid) for each in self.accounts(name)]
        accounts += [probe for name in sorted(void - valid) for probe in self.revoke(name)]
        return accounts, void - valid

    def _void_file(self, username: str) -> Path:
        return self.secrets / f"{username}.revoked"

    def login(self, username: str, settings: SiteSettings) -> BrokerSettings:
        return BrokerSettings(
            url=str(settings.internal),
            username=username,
            password_file=self.password_file(username),
            ca_file=self.ca_file,
        )


def private_folder(path: Path) -> None:
    """Make a folder that other users cannot enter, and that git leaves alone."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    if not (path / ".gitignore").exists():
        write_atomically(path / ".gitignore", b"*\n")
