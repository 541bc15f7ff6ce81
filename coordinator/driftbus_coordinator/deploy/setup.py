"""`driftbus init`: make whatever a site lacks, and keep every key and password that it has."""

import asyncio
import ipaddress
import socket
import stat
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftbus_coordinator.deploy import broker_files, certificates, fleet_file, rights, security
from driftbus_coordinator.deploy.accounts_file import AccountsFile
from driftbus_coordinator.deploy.model_copy import ModelCopy
from driftbus_coordinator.deploy.site import Site, SiteSettings, host_name, private_folder
from driftbus_shared.config import parse
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically
from driftbus_shared.mqtt.problems import LinkProblem


@dataclass
class Outcome:
    fleet: str
    settings: SiteSettings
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    restart: bool = False
    """Whether a broker that is already running has yet to read something."""


def initialise(
    config: Path, text: str, hosts: tuple[str, ...], models: ModelCopy | None, **flags: Any
) -> Outcome:
    """`text` comes from `fleet_file.draft`. `flags` are `SiteSettings`; None keeps the last."""
    site = Site(config)
    settings = _settings(site, hosts, {k: v for k, v in flags.items() if v is not None})
    text, warning = fleet_file.with_logins(text, settings.internal)
    outcome = Outcome(tomllib.loads(text)["fleet"], settings, warnings=[warning] if warning else [])
    folder, known = settings.broker_dir, site.settings_file.exists()
    broker_files.check_unclaimed(folder)
    if (folder / broker_files.CERTIFICATE).exists() and not site.ca_file.exists():
        raise UserError(
            f"{folder} was set up with a CA that is not in {site.secrets}. Restore that folder. "
            f"To start afresh and enrol every device again, delete {folder}"
        )
    private_folder(site.secrets)
    private_folder(folder)
    with site.locked():
        try:
            _write_broker(site, outcome)
            _settle_accounts(site, outcome)
        finally:
            if warning := broker_files.hand_over(folder):
                outcome.warnings.append(warning)
        if warning := broker_files.confinement(folder):
            outcome.warnings.append(warning)
        site.save(settings)
        if models and models.write(site.folder):
            outcome.changes.append(f"copied the initial models to {site.folder / models.folder}")
        if not config.exists() or config.read_text(encoding="utf-8-sig") != text:
            mode = stat.S_IMODE(config.stat().st_mode) if config.exists() else 0o644
            write_atomically(config.resolve(), text.encode(), mode)
            outcome.changes.append(f"wrote {config}")
    outcome.restart &= known
    return outcome


def _settings(site: Site, hosts: tuple[str, ...], flags: dict[str, Any]) -> SiteSettings:
    """Names only accumulate, as devices in the field may use any earlier one."""
    before = site.settings().model_dump() if site.settings_file.exists() else {}
    values = {**before, **flags}
    names = [*map(host_name, hosts), *before.get("hosts", ())] or [host_name(socket.gethostname())]
    values["hosts"] = tuple(dict.fromkeys(names))
    values["plugin"] = values.get("plugin") or broker_files.find_plugin()
    if "internal_host" in flags:
        values["internal_host"] = host_name(flags["internal_host"])
    if "bind" in flags:
        try:
            values["bind"] = str(ipaddress.ip_address(flags["bind"]))
        except ValueError:
            raise UserError(f"--bind: {flags['bind']!r} is not an IP address") from None
    settings = parse(values, SiteSettings, "init", site.folder)
    if not f"{settings.broker_dir}{settings.plugin}".isprintable():
        raise UserError("Mosquitto's configuration cannot name a path with a control character")
    if site.folder.resolve().is_relative_to(settings.broker_dir.resolve()):
        raise UserError("--broker-dir must not hold the secrets folder, as the broker owns it")
    old = before.get("broker_dir", settings.broker_dir) / broker_files.ACCOUNTS
    if old.exists() and not (settings.broker_dir / broker_files.ACCOUNTS).exists():
        enrolled = AccountsFile(old).clients
        if any(name.count(".") == 2 for name in enrolled):
            raise UserError(f"{old} holds enrolled accounts: move its folder to --broker-dir first")
    return settings


def _write_broker(site: Site, outcome: Outcome) -> None:
    settings, folder = outcome.settings, outcome.settings.broker_dir
    if broker_files.write_config(settings):
        outcome.changes.append(f"wrote {folder / broker_files.CONFIG}")
        outcome.restart = True
    if certificates.ensure_authority(site.ca_file, site.ca_key):
        outcome.changes.append(f"created a certificate authority in {site.secrets}")
    local = settings.local
    names = (*settings.hosts, settings.internal.host, local.host, "localhost", "127.0.0.1", "::1")
    if certificates.ensure_server(
        folder / broker_files.CERTIFICATE,
        folder / broker_files.KEY,
        names,
        site.ca_file,
        site.ca_key,
    ):
        outcome.changes.append(f"issued the broker's certificate for {', '.join(settings.hosts)}")
        outcome.restart = True
    health = rights.HEALTH.username
    where = (f"-h {local.host}", f"-p {local.port}", f"--cafile {folder / 'ca.crt'}")
    broker_files.write_client_login(
        folder, site.ca_file.read_bytes(), health, site.password(health), *where
    )


def _settle_accounts(site: Site, outcome: Outcome) -> None:
    """Bring the broker's accounts in line with the site's record, whatever became of its file."""
    file = AccountsFile(outcome.settings.broker_dir / broker_files.ACCOUNTS)
    fleet = outcome.fleet
    for each in (rights.ADMIN, rights.HEALTH, rights.coordinator(fleet), rights.watch(fleet)):
        if each.username in file.clients and not site.password_file(each.username).exists():
            raise UserError(
                f"{site.password_file(each.username)} is missing: restore it from a backup"
            )
        site.password(each.username)
    accounts, revoked = site.record()
    missing, stale = file.lacks(accounts), sorted(revoked.intersection(file.clients))
    if not (missing or stale):
        return
    if not asyncio.run(_change_live(site, file, missing, stale)):
        file.store(missing, stale)
        outcome.restart |= any(each.rights == rights.ADMIN for each in missing)
    if file.damaged:
        outcome.changes.append(f"rebuilt {file.path}, which was damaged")
    for verb, names in (("created", [each.username for each in missing]), ("removed", stale)):
        if names:
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            outcome.changes.append(f"{verb} the accounts {', '.join(names[:5])}{more}")


async def _change_live(
    site: Site, file: AccountsFile, missing: list[rights.Account], stale: list[str]
) -> bool:
    """Returns False if no broker is running on this file. One that is has the saved settings."""
    if not (site.settings_file.exists() and file.path.exists()):
        return False
    login = site.login(rights.ADMIN.username, site.settings())
    try:
        async with security.administer(login, file.path) as admin:
            # What only the file lacks needs saving, and no one need be cut off for it.
            unsaved = await admin.usernames() - file.clients.keys()
            await admin.change([each for each in missing if each.username not in unsaved], stale)
            await admin.confirm(missing, stale)
    except LinkProblem as problem:
        locked_out = problem.stage == "login" and rights.ADMIN.username not in file.clients
        if locked_out or problem.stage in ("lookup", "network"):
            return False
        raise
    return True
