"""`edge-agent doctor`: each thing that an agent needs, tried without disturbing a running one."""

import asyncio
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from driftbus_agent.config import AgentConfig
from driftbus_agent.storage.spec_file import read_spec
from driftbus_shared import codec, messages
from driftbus_shared.accounts import account
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.checklist import Checklist, Verdict
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.files import locked
from driftbus_shared.mqtt import problems
from driftbus_shared.mqtt.one_shot import OneShotConnection, connect_once
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.spec import FleetSpec, PrivacySpec
from driftbus_shared.topics import Publication, Topics

PATIENCE = 5.0
_MIN_FREE = 16 * 2**20
_BROKER_CHECKS = ("name lookup", "connection", "TLS", "login", "topic rights")


class Doctor:
    def __init__(self, config: AgentConfig, checklist: Checklist) -> None:
        self._config, self._list = config, checklist
        self._topics = Topics(config.fleet)
        self._pending = list(_BROKER_CHECKS)
        self._published: bytes | None = None
        self._listened = False
        self._spec: FleetSpec | None = None

    def examine(self) -> None:
        reason = "there is no [broker]: this device runs alone"
        if self._config.broker:
            reason = asyncio.run(self._broker(self._config.broker))
        for check in self._pending:
            self._list.note(check, "skip", reason)
        for check, method in (
            ("spec", self._check_spec),
            ("input", self._check_input),
            ("state directory", self._check_state),
            ("secrets", self._check_secrets),
            *[("privacy", self._check_privacy)] * (self._config.privacy != PrivacySpec()),
        ):
            try:
                self._list.note(check, *method())
            except (DriftbusError, OSError) as error:
                self._list.note(check, "FAIL", str(error))

    def _note(self, check: str, verdict: Verdict, text: str) -> None:
        self._pending.remove(check)
        self._list.note(check, verdict, text)

    async def _broker(self, broker: BrokerSettings) -> str:
        """Returns why the remaining checks, if any, were left out."""
        try:
            node = self._reach(broker)
            # The broker may admit one connection per login, and the agent may be using this one.
            in_use = broker.identified and _agent_runs(self._config)
            if probe := node.probe():
                try:
                    await self._log_in(probe, node)
                    return ""
                except LinkProblem as problem:
                    if problem.stage not in ("login", "client id"):
                        raise
                    if in_use:
                        also = f"If there is no account {probe.username}, stop the agent and retry"
                        raise LinkProblem("login", f"{problems.refused(node)}. {also}") from None
            if in_use:
                return "this login has no probe account; stop the agent to try it"
            await self._log_in(node, node)
        except LinkProblem as problem:
            self._note(self._pending[0], "FAIL", str(problem))
        return "not reached"

    def _reach(self, broker: BrokerSettings) -> BrokerSettings:
        """The first address that works. The others that do not are worth a warning."""
        trials = [(node, *_try_address(node)) for node in broker.nodes()]
        node, steps, problem = max(trials, key=lambda trial: len(trial[1]))
        for verdict, text in steps:
            self._note(self._pending[0], verdict, text)
        failures = [failure for *_, failure in trials if failure]
        if problem:
            raise problems.all_of(failures)
        if failures:
            self._list.note("other addresses", "warn", str(problems.all_of(failures)))
        return node

    async def _log_in(self, login: BrokerSettings, node: BrokerSettings) -> None:
        name = account(self._config.fleet, "probe", self._config.device)
        async with connect_once(login, name) as session:
            await self._rights(session, node)

    async def _rights(self, session: OneShotConnection, broker: BrokerSettings) -> None:
        topics, device = self._topics, self._config.device
        who = f"as {broker.username or broker.cert_file or 'an anonymous client'}"
        try:
            # Even a device under a wrong name may read its own fleet's spec, unless it was revoked.
            await session.subscribe([topics.spec])
        except LinkProblem as problem:
            enrolled_here = (broker.username or "").startswith(f"{self._config.fleet}.device.")
            if problem.stage == "rights" and enrolled_here and not broker.topic_prefix:
                raise problems.revoked(broker) from None
            if problem.stage == "rights":
                self._note("login", "ok", who)
            raise
        self._note("login", "ok", who)
        echo = topics.up(device, "doctor")
        needed = [topics.spec, topics.catalog, topics.library("+"), topics.cluster("+", "+")]
        await session.subscribe([*needed, topics.down(device, "+"), echo])
        session.link.publish(Publication(echo, b"?"))  # a denied publication is acknowledged too
        if await session.receive(echo, PATIENCE) is None:
            raise problems.dropped(echo, broker)
        self._note("topic rights", "ok", "it can send and receive on its topics")
        self._published = await session.receive(topics.spec, 1.0)
        self._listened = True

    def _check_spec(self) -> tuple[Verdict, str]:
        config, cached = self._config, self._config.state_dir / "spec.json"
        if path := config.spec or (cached if cached.exists() else None):
            self._spec = read_spec(path)
            if self._spec.fleet != config.fleet:
                return "FAIL", f"{path} is for the fleet {self._spec.fleet}, not {config.fleet}"
        if self._published:
            try:
                local, self._spec = self._spec, codec.decode(self._published, messages.Spec).spec
            except codec.BadMessage as error:
                return "FAIL", f"cannot use the coordinator's ({error}); run the same release"
            older = f"; it replaces the different one in {path}" if local != self._spec else ""
            return "ok", f"the coordinator has published it{older if local else ''}"
        topic = self._topics.spec
        silent = (
            f"the broker has none on {config.broker.on_wire(topic) if config.broker else topic}; "
            "is `driftbus serve` running for this fleet, with the same broker.topic_prefix?"
        )
        if self._spec is None:
            return "FAIL", f"no spec file, and {silent if self._listened else 'no broker to ask'}"
        return ("warn", f"using {path}, as {silent}") if self._listened else ("ok", f"from {path}")

    def _check_privacy(self) -> tuple[Verdict, str]:
        if not (self._spec and self._config.broker):
            return "skip", "there is no fleet's spec to hold the demands against"
        if unmet := self._config.privacy.unmet_by(self._spec.privacy):
            return "FAIL", f"this device shares nothing, and works alone: {unmet}"
        return "ok", "the fleet's spec offers what this device demands"

    def _check_input(self) -> tuple[Verdict, str]:
        if (source := self._config.input) is None:
            return "warn", "there is no [input], so only the Python API can supply samples"
        data = self._spec.data if self._spec else None
        source.check(data)  # also loads whatever code the check needs
        with _as_service_user(self._config) as user:
            try:
                return "ok", source.check(data)
            except UserError as error:
                return "FAIL", f"{error}{user}"

    def _check_state(self) -> tuple[Verdict, str]:
        folder = self._config.state_dir
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with _as_service_user(self._config) as user:
            try:
                tempfile.TemporaryFile(dir=nearest).close()
                closed = [p for p in folder.glob("*") if not _readable(p)]
            except OSError as error:
                return "FAIL", f"cannot write in {nearest}{user}: {error.strerror}"
        if closed:
            return "FAIL", f"cannot read {closed[0]}{user}; correct its owner with chown"
        if (free := shutil.disk_usage(nearest).free) < _MIN_FREE:
            return "FAIL", f"only {free // 1024} KiB are free in {nearest}; make room"
        return "ok", f"{folder} {'is writable' if nearest == folder else 'can be created'}"

    def _check_secrets(self) -> tuple[Verdict, str]:
        if not (paths := _secrets(self._config)):
            return "skip", "there is no password file or key"
        for path in paths:
            if os.name == "posix" and path.stat().st_mode & 0o006:
                return "warn", f"{path} is open to all users; run chmod 600 on it"
        return "ok", f"private: {', '.join(map(str, paths))}"


def _try_address(node: BrokerSettings) -> tuple[list[tuple[Verdict, str]], LinkProblem | None]:
    """The steps that passed, of name lookup, connection and TLS, and what stopped the next."""
    steps: list[tuple[Verdict, str]] = []
    (host, port, *_), scheme = node.address, node.address.scheme
    try:
        found = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
        steps.append(("ok", f"{host} is {found[0][4][0]}"))
        with socket.create_connection((host, port), timeout=2 * PATIENCE) as plain:
            steps.append(("ok", f"port {port} answers"))
            if (context := node.tls_context()) is None:
                steps.append(("warn", f"{scheme}:// is not encrypted; use {scheme}s://"))
            else:
                with context.wrap_socket(plain, server_hostname=host) as secure:
                    steps.append(("ok", f"{secure.version()}; the certificate is trusted"))
    except (OSError, UserError) as error:
        return steps, problems.unreachable(error, node)
    return steps, None


def _secrets(config: AgentConfig) -> list[Path]:
    """A certificate's file holds the key if no other does."""
    broker = config.broker or BrokerSettings()
    return list(filter(None, (broker.password_file, broker.key_file or broker.cert_file)))


def _readable(path: Path) -> bool:
    return os.access(path, os.R_OK, effective_ids=os.access in os.supports_effective_ids)


def _agent_runs(config: AgentConfig) -> bool:
    """An agent locks its state directory. Where that cannot be seen, assume that one runs."""
    try:
        with locked(config.state_dir):
            return False
    except (OSError, ImportError) as error:
        return not isinstance(error, FileNotFoundError)


@contextmanager
def _as_service_user(config: AgentConfig) -> Iterator[str]:
    """Root can open anything, so under sudo, try as the user that owns the password or key."""
    owner = next((path.stat() for path in _secrets(config) if path.exists()), None)
    if os.name != "posix" or os.geteuid() != 0 or owner is None or owner.st_uid == 0:
        yield ""
        return
    import pwd

    name = next((u.pw_name for u in pwd.getpwall() if u.pw_uid == owner.st_uid), None)
    groups, gid = os.getgroups(), os.getegid()
    try:
        os.setgroups(os.getgrouplist(name, owner.st_gid) if name else [])
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        yield f" (as the user {name or owner.st_uid})"
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
