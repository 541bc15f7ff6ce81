"""A company's Mosquitto, which Driftbus did not set up: its own authority, accounts and rules."""

import tomllib

from cryptography.hazmat.primitives import hashes, serialization

from driftbus_coordinator.deploy import certificates
from driftbus_lab.broker import find_mosquitto
from tests.deploy.servers import driftbus
from tests.device.kit import HEADER, agent_toml, fleet_toml, rows
from tests.faults.live import LiveFleet
from tests.processes import free_port, write_toml


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.file, self._key = folder, folder / "ca.crt", folder / "ca.key"
        certificates.ensure_authority(self.file, self._key)
        self.server = folder / "server.crt", folder / "server.key"
        certificates.ensure_server(*self.server, ["127.0.0.1"], self.file, self._key)

    def issue(self, name):
        """The keys of `[broker]` for a client whose common name is `name`."""
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        signer, subject = certificates._key(self._key), certificates._name(name)
        draft = certificates._draft(subject, certificates._key(key), signer, authority=False)
        signed = draft.sign(signer, hashes.SHA256())
        certificate.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return {"ca_file": str(self.file), "cert_file": str(certificate), "key_file": str(key)}

    @property
    def listener(self):
        """Mosquitto's lines for mutual TLS."""
        files = [
            f"cafile {self.file}",
            f"certfile {self.server[0]}",
            f"keyfile {self.server[1]}",
        ]
        return [*files, "require_certificate true", "use_identity_as_username true"]


def start_mosquitto(processes, folder, *lines, anonymous=True, stock=False):
    """Returns its port. `lines` follow the listener."""
    port = free_port()
    head = ["user root", f"allow_anonymous {str(anonymous).lower()}"]
    head += [] if stock else ["max_queued_messages 100000", "set_tcp_nodelay true"]
    if "protocol websockets" in lines:  # Mosquitto 2.0 does not start on WebSockets alone
        head += [f"listener {free_port()} 127.0.0.1"]
        lines += ("socket_domain ipv4",)
    config = folder / f"mosquitto-{port}.conf"
    config.write_text("\n".join([*head, f"listener {port} 127.0.0.1", *lines, ""]))
    processes.start("mosquitto", find_mosquitto(), "-c", config).wait_for(" running")
    return port


def rules_file(folder, prefix, *devices):
    config = write_fleet(folder, {"topic_prefix": prefix})
    flags = [f"--device={name}" for name in devices]
    text = driftbus("check-broker", "--rules", "mosquitto", "--config", config, *flags).stdout
    (folder / "acl").write_text(text)
    return f"acl_file {folder / 'acl'}"


class CompanyFleet(LiveFleet):
    """`login(account)` gives the `[broker]` table of each client."""

    def __init__(self, folder, processes, login):
        self.folder, self.processes, self.login, self.agents = folder, processes, login, {}
        self.config = write_fleet(folder, login("plant.coordinator"), watch=login("plant.watch"))

    def configure(self, device, **changes):
        (samples := self.folder / f"{device}.csv").write_text(HEADER + rows(20_000))
        source = {"kind": "file", "path": samples.name, "rate": 100}
        path = agent_toml(self.folder, source, device=device, spec=None, output={"answers": "-"})
        return _with(path, broker=self.login(f"plant.device.{device}") | changes)

    def start(self, device, **changes):
        self.agents[device] = self.processes.agent(self.configure(device, **changes))
        return self.agents[device]


def write_fleet(folder, broker, **tables):
    tables.setdefault("coordinator", {"max_devices": 50})  # so that check-broker is quick
    return _with(fleet_toml(folder, "", policy={"name": "global"}, **tables), broker=broker)


def _with(path, **tables):
    return write_toml(path, tomllib.loads(path.read_text()) | tables)
