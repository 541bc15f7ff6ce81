"""docker-compose.yml without a Docker engine: Compose reads it, and bubblewrap runs what it says.

Each service gets a root of its own, its user, and only its mounts and environment. No command is
rewritten. All share one private loopback, on which every service's name is known.

With DRIFTBUS_IMAGES, as `make check-compose` sets it, Driftbus runs in the images that were built
from the Dockerfile. Otherwise its root has this machine's programs and this checkout. Mosquitto and
PostgreSQL are always this machine's.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import driftbus_coordinator
from driftbus_coordinator.deploy.broker_files import find_plugin
from driftbus_lab.broker import find_mosquitto
from tests.processes import Processes, wait_until
from tests.store.kit import find_postgres

ROOT = Path(__file__).parents[2]
HOST = "hub.test"
IMAGES = os.environ.get("DRIFTBUS_IMAGES")
AS_ROOT = os.geteuid() == 0
"""Anyone else can only seem to be a service's user, so that the owners of files go untested."""

_USERS = {"1883:1883": 1883, "postgres": 999}
_POSTGRES_ENTRYPOINT = """
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb -U "$POSTGRES_USER" -A scram-sha-256 --pwfile /tmp/password --no-sync --no-locale -E UTF8
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -F postgres
    exec postgres -F
"""


def read_services(*flags, **variables):
    for program in (["docker-compose"], ["docker", "compose"]):
        version = [*program, "version"]
        if shutil.which(program[0]) and not subprocess.run(version, capture_output=True).returncode:
            break
    else:
        pytest.skip("Docker Compose is not installed")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("DRIFTBUS_", "COMPOSE_"))}
    command = [*program, "--env-file", os.devnull, *flags, "config", "--format", "json"]
    result = subprocess.run(command, cwd=ROOT, env=env | variables, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


class Image(NamedTuple):
    root: Path
    env: dict
    borrowed: dict
    """Paths in it that show this machine's, read-only."""
    command: tuple = ()


def _built_image(target, root):
    subprocess.run(["cp", "-al", Path(IMAGES, target), root], check=True)
    config = json.loads(Path(IMAGES, f"{target}.json").read_text())["OCIv1"]["config"]
    return Image(root, dict(each.split("=", 1) for each in config["Env"]), {})


def _stand_in_image(service, root):
    """As in the real images, the folders for volumes are there, empty, and the user's."""
    system = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
    borrowed, env, command = {path: path for path in system}, {}, ()
    if "build" in service:
        checkout = Path(driftbus_coordinator.__file__).parents[2]
        borrowed |= {path: path for path in (sys.base_prefix, sys.prefix, checkout)}
        sources = (checkout / p for p in ("shared", "edge_agent", "coordinator", "experiments"))
        # The images have no numba. Here every agent would compile anew, as it can keep no cache.
        (root / "site").mkdir(parents=True)
        (root / "site/sitecustomize.py").write_text("import sys; sys.modules['numba'] = None\n")
        paths = ":".join(map(str, ["/site", *sources]))
        env = {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "HOME": "/tmp"}
        env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        programs, folders = Path(sys.executable).parent, ["data", "mosquitto/data"]
    elif service["image"].startswith("eclipse-mosquitto:"):
        del borrowed["/usr"]  # so that the plugin can be added where the image has it
        entries = {*Path("/usr").iterdir(), *Path("/usr/lib").iterdir()} - {Path("/usr/lib")}
        borrowed |= {path: path for path in entries}
        borrowed["/usr/lib/mosquitto_dynamic_security.so"] = find_plugin()
        programs, folders = Path(find_mosquitto()).parent, ["mosquitto/data"]
    else:
        env, command = {"PGDATA": "/var/lib/postgresql/data"}, ("sh", "-ec", _POSTGRES_ENTRYPOINT)
        programs, folders = find_postgres(), ["var/lib/postgresql/data"]
    uid = _USERS[service["user"]]
    for folder in folders:
        (root / folder).mkdir(0o700, parents=True)
        if AS_ROOT:
            os.chown(root / folder, uid, uid)
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text(f"service:x:{uid}:{uid}::/tmp:/bin/false\n")
    return Image(root, env | {"PATH": f"{programs}:/usr/bin:/bin"}, borrowed, command)


class Container:
    def __init__(self, process, info):
        self.process, self._info = process, info

    def __getattr__(self, name):
        return getattr(self.process, name)

    @property
    def pid(self):
        """Of its first process, whose end is the end of all the others."""
        wait_until(lambda: not self.running or "}" in self._info.read_text(), "bubblewrap")
        return json.loads(self._info.read_text())["child-pid"]

    def stop(self, number=signal.SIGTERM):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        return self.wait()

    def kill(self):
        self.stop(signal.SIGKILL)


class Stack:
    """The services that Compose reads with these variables, and the commands that operate them."""

    def __init__(self, folder, **variables):
        self.folder, self.started = folder, {}
        self._processes, self._containers, self._images = Processes(folder), [], {}
        self.configure(**variables)
        names = " ".join(read_services("--profile", "*"))
        (folder / "hosts").write_text(f"127.0.0.1 localhost {HOST} {names}\n")

    def configure(self, **variables):
        self.services = read_services(DRIFTBUS_HOST=HOST, **variables)

    def __enter__(self):
        user = () if AS_ROOT else ("--unshare-user", "--uid", "0")
        wait = ("sh", "-c", "echo up >&2; exec sleep infinity")
        network = self._bwrap("network", [], "--bind", "/", "/", "--unshare-net", *user, *wait)
        network.wait_for("^up")
        user = () if AS_ROOT else ("--user", "--preserve-credentials")
        self._enter_network = ["nsenter", "--target", network.pid, "--net", *user]
        return self

    def __exit__(self, *failure):
        for container in self._containers:
            container.kill()
        self._processes.__exit__(*failure)

    def up(self, *names):
        """`docker compose up -d --wait`, for the services that have not been started."""
        for name in names or self.services:
            if name in self.started:
                continue
            for needed, how in self.services[name].get("depends_on", {}).items():
                if how["required"] or needed in self.services:
                    self.up(needed)
                    if how["condition"] == "service_completed_successfully":
                        assert self.started[needed].wait() == 0, self.started[needed].log
            self.started[name] = self.start(name)
            if "healthcheck" in self.services[name]:
                self.wait_until_healthy(name)

    def down(self):
        """`docker compose down`, which keeps the volumes."""
        while self.started:
            self.started.popitem()[1].stop()

    def healthy(self, name, **options):
        form, *command = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.start(name, *command, **options).wait() == 0

    def wait_until_healthy(self, name):
        def healthy():
            assert self.started[name].running, self.started[name].log
            time.sleep(0.2)  # Each check starts a container.
            return self.healthy(name)

        wait_until(healthy, f"a healthy {name}")

    def run(self, name, *command):
        """`docker compose run --no-deps`. It must succeed."""
        container = self.start(name, *command)
        assert container.wait(280) == 0, container.log
        return container

    def start(self, name, *command, own_network=False):
        """A new container of the service, with its own command unless one is given."""
        service, image = self.services[name], self._image(name)
        command = command or service.get("command") or image.command
        flags = ["--bind", image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        for path in ("/dev/shm", *service.get("tmpfs", ())):
            flags += ["--perms", "1777", "--tmpfs", path]
        for target, source in image.borrowed.items():
            flags += ["--dir", Path(target).parent, "--ro-bind-try", source, target]
        flags += ["--ro-bind", self.folder / "hosts", "/etc/hosts"]
        for mount in service.get("volumes", ()):
            kind = "--ro-bind" if mount.get("read_only") else "--bind"
            target = Path(mount["target"])
            flags += ["--dir", target.parent, kind, self._source(mount, image), target]
        if service.get("init"):
            flags += ["--ro-bind", shutil.which("tini-static"), "/dev/init"]
            command = ["/dev/init", "--", *command]
        if service.get("read_only"):
            flags += ["--remount-ro", "/"]
        if own_network:
            flags += ["--unshare-net"]
        flags += ["--chdir", "/", "--unshare-ipc", "--clearenv"]
        for pair in (image.env | service.get("environment", {})).items():
            flags += ["--setenv", *pair]
        uid = _USERS[service["user"]]
        if AS_ROOT:
            flags += ["--cap-add", "ALL", "setpriv", f"--reuid={uid}", f"--regid={uid}"]
            flags += [
                "--clear-groups",
                "--inh-caps=-all",
                "--bounding-set=-all",
                "--pdeathsig=KILL",
            ]
        else:
            flags += ["--unshare-user", "--uid", uid, "--gid", uid, "--cap-drop", "ALL"]
        flags += ["env", "--chdir", service.get("working_dir", "/"), *command]
        return self._bwrap(name, self._enter_network, *flags)

    def _bwrap(self, name, before, *arguments):
        info = self.folder / f"processes/{len(self._containers)}-{name}.json"
        with info.open("w") as file:
            command = [*before, "bwrap", "--info-fd", file.fileno(), "--die-with-parent"]
            command += ["--unshare-pid", "--as-pid-1", "--new-session", *arguments]
            process = self._processes.start(name, *command, pass_fds=[file.fileno()])
        self._containers.append(Container(process, info))
        return self._containers[-1]

    def _image(self, name):
        if name not in self._images:
            service, root = self.services[name], self.folder / f"{name}-root"
            self._images[name] = (
                _built_image(service["build"]["target"], root)
                if IMAGES and "build" in service
                else _stand_in_image(service, root)
            )
        return self._images[name]

    def _source(self, mount, image):
        if mount["type"] == "bind":
            return os.path.normpath(mount["source"])  # as the engine does
        volume = self.folder / mount["source"]
        if not volume.exists():  # A new volume is a copy of the image's folder, with its owner.
            subprocess.run(["cp", "-a", f"{image.root}{mount['target']}", volume], check=True)
        return volume
