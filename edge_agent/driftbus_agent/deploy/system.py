"""The agent as a systemd service: its user, its folders and its unit."""

import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

from driftbus_agent.deploy.configuration import CONFIG, PASSWORD
from driftbus_agent.inputs.file import is_device
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.files import write_atomically

USER = "edge-agent"
UNIT = "edge-agent.service"
CONFIG_DIR = Path("/etc/edge-agent")
STATE_DIR = Path("/var/lib/edge-agent")
DEVICE_DROP_IN = Path(f"/etc/systemd/system/{UNIT}.d/input.conf")
SAMPLES = Path("/var/spool/edge-agent/samples.csv")


def usual_config() -> Path:
    """The one in the working directory, or else the service's."""
    return Path(CONFIG) if Path(CONFIG).exists() else CONFIG_DIR / CONFIG


def unit_text(python: str) -> str:
    """The shipped unit, started by this interpreter, since a virtual environment is on no PATH."""
    program = re.sub(r'["\\]', r"\\\g<0>", python).replace("%", "%%")
    shipped = resources.files(__package__).joinpath(UNIT).read_text()
    return shipped.replace("/usr/bin/env edge-agent", f'"{program}" -m driftbus_agent')


def device_text(device: Path, group: int | str) -> str:
    """A drop-in that shows the service its serial port, which the unit would hide.

    systemd turns a path into a device's number when the service starts. A USB adapter may be
    absent then, or come back under another number, so its whole class is allowed too. A class is
    known only once its driver is loaded.
    """
    path = str(device).replace("%", "%%")
    return f"""\
# Written by `edge-agent install`, for the input in agent.toml.
[Unit]
Wants=modprobe@usbserial.service modprobe@cdc_acm.service
After=modprobe@usbserial.service modprobe@cdc_acm.service

[Service]
PrivateDevices=no
DevicePolicy=closed
DeviceAllow={path} r
DeviceAllow=char-ttyUSB r
DeviceAllow=char-ttyACM r
SupplementaryGroups={group}
"""


class System:
    """The running system, or with another `root` an image that is yet to boot."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self.live = self._root == Path("/")
        self.config_dir = self._inside(CONFIG_DIR)
        instead = "To set up a plain folder instead, give --dir"
        if not (shutil.which("systemctl") and shutil.which("systemd-sysusers")):
            raise UserError(f"this machine has no systemd. {instead}")
        if os.geteuid() != 0:
            raise UserError(f"installing the service needs root: use sudo. {instead}")

    @property
    def booted(self) -> bool:
        return self.live and Path("/run/systemd/system").is_dir()

    def add_user(self, samples: Path | None) -> None:
        """Raises if that user could not run the agent, or read `samples`."""
        entry = f'u {USER} - "Driftbus edge agent" {STATE_DIR}\n'
        self._put(Path("/etc/sysusers.d/edge-agent.conf"), entry)
        self._run("systemd-sysusers", f"--root={self._root}", "-", text=entry)
        if self.live:
            check_runnable(*self._ids())
            if samples and not is_device(samples):
                check_readable(samples, *self._ids())

    def install(self, samples: Path | None) -> None:
        """The service may read its configuration, but not change it."""
        uid, gid = self._ids()
        os.chown(self.config_dir, 0, gid)
        self.config_dir.chmod(0o750)
        os.chown(self.config_dir / PASSWORD, uid, gid)
        if not (state := self._inside(STATE_DIR)).exists():
            state.mkdir(mode=0o700, parents=True)
            os.chown(state, uid, gid)
        if samples == SAMPLES and not (spool := self._inside(SAMPLES.parent)).exists():
            spool.mkdir(parents=True)
            os.chown(spool, 0, gid)
            spool.chmod(0o2770)  # whoever produces the samples joins the group
        self._put(Path("/etc/systemd/system", UNIT), unit_text(sys.executable))
        if samples and is_device(samples):
            group = samples.stat().st_gid if self.live and samples.exists() else None
            self._put(DEVICE_DROP_IN, device_text(samples, group or "dialout"))
        else:
            self._inside(DEVICE_DROP_IN).unlink(missing_ok=True)
        self._run("systemctl", f"--root={self._root}", "enable", UNIT)
        if self.booted:
            self._run("systemctl", "daemon-reload")

    def start(self) -> None:
        try:
            self._run("systemctl", "restart", UNIT)
        except DriftbusError:
            raise DriftbusError(
                "the service is installed, but did not start. See `journalctl -u edge-agent`, "
                f"or run `sudo edge-agent doctor --config {CONFIG_DIR / CONFIG}`"
            ) from None

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _put(self, path: Path, text: str) -> None:
        self._inside(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._inside(path), text.encode(), 0o644)

    def _ids(self) -> tuple[int, int]:
        for line in self._inside(Path("/etc/passwd")).read_text().splitlines():
            if (fields := line.split(":"))[0] == USER:
                return int(fields[2]), int(fields[3])
        raise DriftbusError(f"systemd-sysusers did not add {USER} to /etc/passwd")

    @staticmethod
    def _run(*command: str, text: str = "") -> None:
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode:
            raise DriftbusError(f"{' '.join(command)} failed: {result.stderr.strip()}")


def check_visible(samples: Path) -> None:
    for path in (samples, samples.resolve()):
        if path.is_relative_to("/tmp") or path.is_relative_to("/var/tmp"):
            raise UserError(f"the service has a /tmp of its own, so it would not see {path}")


def check_runnable(uid: int, gid: int) -> None:
    """An installation under someone's home folder is out of the service's reach."""
    if not _succeeds_as(uid, gid, sys.executable, "-I", "-c", "import driftbus_agent"):
        raise UserError(
            f"the user {USER} cannot run Driftbus with {sys.executable}. Install it where every "
            "user can read it, such as a virtual environment in /opt/driftbus"
        )


def check_readable(samples: Path, uid: int, gid: int) -> None:
    """Of a file that is yet to appear, only the way to it can be tried."""
    nearest = next(path for path in (samples, *samples.parents) if path.exists())
    if not _succeeds_as(uid, gid, "test", "-r" if nearest == samples else "-x", str(nearest)):
        raise UserError(
            f"the user {USER} cannot read {nearest}. Add it to a group that can "
            f"(usermod -aG GROUP {USER}), or write the samples to {SAMPLES}"
        )


def _succeeds_as(uid: int, gid: int, *command: str) -> bool:
    groups = os.getgrouplist(USER, gid)
    try:
        return not subprocess.run(
            command, user=uid, group=gid, extra_groups=groups, cwd="/", capture_output=True
        ).returncode
    except OSError:
        return False
