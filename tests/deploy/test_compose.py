"""The services of docker-compose.yml, each in a root of its own: see containers.py."""

import json
import re
import shutil

import pytest

from tests.deploy.containers import AS_ROOT, HOST, IMAGES, ROOT, Stack, read_services
from tests.deploy.servers import driftbus
from tests.processes import wait_until
from tests.store.kit import find_postgres

ROWS = [(i * 0.37 % 1, i * 0.73 % 1) for i in range(20_000)]
SAMPLES = ["x1,x2,label\n", *(f"{a},{b},{int(a > b)}\n" for a, b in ROWS)]


@pytest.fixture
def stack(folder, plugin):
    needed = {"mosquitto_sub": "mosquitto-clients", "bwrap": "bubblewrap", "tini-static": "tini"}
    for program, package in needed.items():
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed (apt install {package})")
    with Stack(folder) as stack:
        yield stack


def operate(stack, *arguments, service="coordinator"):
    """The lines that `driftbus` prints. It must have nothing to warn of."""
    done = stack.run(service, "driftbus", *arguments)
    assert "warning" not in done.log
    return done.lines


def versions(stack, origin):
    history = driftbus("history", "--json", "--config", stack.folder / "fleet/fleet.toml")
    stored = map(json.loads, history.stdout.splitlines())
    return [version for version in stored if version["origin"] == origin]


def shared_folder(stack, name):
    """A folder of this machine that a service can write to, and its mount at /data."""
    (path := stack.folder / name).mkdir()
    path.chmod(0o777)
    return path, {"type": "bind", "source": str(path), "target": "/data"}


def start_device(stack, name):
    """It has nothing of the server but its bundle."""
    home, mount = shared_folder(stack, f"device-{name}")
    (home / "bundle.json").write_text("\n".join(operate(stack, "enroll", name, "--out", "-")))
    (home / "samples.csv").write_text("".join(SAMPLES))
    same = {key: stack.services["init"][key] for key in ("build", "user", "working_dir", "tmpfs")}
    stack.services[home.name] = same | {"volumes": [mount]}
    flags = ("--dir", "agent", "--input", "samples.csv", "--rate", "300")
    stack.run(home.name, "edge-agent", "install", "bundle.json", *flags)
    return stack.start(home.name, "edge-agent", "run", "--config", "agent/agent.toml")


def replay(stack, *flags):
    """The run folder that the demo image makes of two logs."""
    home, mount = shared_folder(stack, "lab")
    for name, start in (("a", 1), ("b", 1001)):
        (home / f"{name}.csv").write_text("".join([SAMPLES[0], *SAMPLES[start : start + 1000]]))
    stack.services["lab"] = read_services("--profile", "demo")["demo"] | {"volumes": [mount]}
    command = ("driftbus-lab", "replay", "a.csv", "b.csv", "--target", "label", "--out", "run")
    stack.run("lab", *command, "--transport", "memory", "--learner", "numpy", *flags)
    return home / "run"


def test_the_services_are_confined_and_only_tls_is_public():
    services = read_services()
    assert services.keys() == {"init", "broker", "coordinator"}
    assert re.fullmatch(r"eclipse-mosquitto:2\.0\.\d+", services["broker"]["image"])
    for name in ("broker", "coordinator"):
        assert services[name]["restart"] == "unless-stopped"
    everything = read_services("--profile", "*")
    dockerfile = (ROOT / "coordinator/Dockerfile").read_text()
    for name, service in everything.items():
        user = "postgres" if name == "database" else "1883:1883"
        assert (service["user"], service["cap_drop"]) == (user, ["ALL"])
        assert "image" in service or f" AS {service['build']['target']}\n" in dockerfile
    ports = [port for service in everything.values() for port in service.get("ports", [])]
    assert [port["target"] for port in ports if port.get("host_ip") != "127.0.0.1"] == [8883]
    assert [mount["source"] for mount in services["broker"]["volumes"]] == ["broker"]


def test_a_service_has_only_its_user_its_mounts_and_its_environment(stack, folder, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "1")
    stack.run("init")
    script = f"""
        id -u; grep CapEff /proc/self/status; echo "${{OF_THE_HOST:-unset}}"
        for path in /data/secrets /mosquitto/data/server.key /etc/driftbus/spec.toml {folder}; do
            test -e $path && echo sees $path
        done
        for path in / /data /mosquitto/data; do touch $path/new && echo writes $path; done
        true
    """
    confined = ["1883", f"CapEff:\t{0:016}", "unset"]
    broker = ["sees /mosquitto/data/server.key", "writes /mosquitto/data"]
    assert stack.run("broker", "sh", "-c", script).lines == [*confined, *broker]
    coordinator = ["sees /data/secrets", "sees /mosquitto/data/server.key", "writes /data"]
    assert stack.run("coordinator", "sh", "-c", script).lines == [*confined, *coordinator]
    assert not AS_ROOT or (folder / "fleet/fleet.toml").stat().st_uid == 1883


def test_from_init_through_a_round_over_tls_to_revoke(stack, folder):
    stack.up("broker")
    assert not stack.healthy("coordinator")
    stack.up()
    stack.started["coordinator"].wait_for("connected to mqtts://broker:8883")
    agents = {name: start_device(stack, name) for name in ("pi", "coordinator")}
    wait_until(lambda: any(v["devices"] == 2 for v in versions(stack, "round")), "a joint round")
    assert all(f"connected to mqtts://{HOST}:8883" in agent.log for agent in agents.values())

    assert stack.run("init").lines[0] == "nothing to change"

    assert operate(stack, "revoke", "pi") == ["revoked example.device.pi"]
    agents["pi"].wait_for("this device was revoked")
    assert agents["pi"].running and "lost the connection" not in agents["coordinator"].log
    assert stack.started["coordinator"].stop() == 0
    logs = [path.read_text() for path in (folder / "processes").iterdir()]
    logs = "".join(text for text in logs if '"ca":' not in text)  # A piped bundle is no log.
    passwords = [path.read_text().strip() for path in (folder / "fleet").rglob("*.password")]
    assert passwords and not any(password in logs for password in passwords)


def test_without_the_brokers_volume_enrolling_fails_and_says_why(stack):
    stack.up("broker")
    service = stack.services["coordinator"]
    service["volumes"] = [mount for mount in service["volumes"] if mount["source"] != "broker"]
    enroll = stack.start("coordinator", "driftbus", "enroll", "pi")
    assert enroll.wait() == 1 and "mount the broker's folder" in enroll.log


def test_the_demo_profile_adds_devices_that_learn_together(stack):
    stack.configure(COMPOSE_PROFILES="demo")
    devices, command = 9, stack.services["demo"]["command"]
    if not IMAGES:  # Three will do, at a pace that does not keep CI waiting.
        devices = 3
        command[-1] = command[-1].replace("device-*", "device-[012]").replace("e 25", "e 150")
    stack.up()
    demo = stack.started["demo"]

    def connected():
        assert demo.running, demo.log
        return demo.log.count("connected to mqtts://broker:8883") >= devices

    wait_until(connected, "every device", timeout=200)
    wait_until(lambda: any(v["devices"] > 1 for v in versions(stack, "round")), "a joint round")
    assert "warning: cannot read" not in demo.log
    demo.stop()
    assert demo.log.count("stopped: ") == devices


def test_a_replays_fleet_starts_warm_and_keeps_its_clusters(stack):
    run = replay(stack)
    models = len(list(run.glob("models/*.safetensors")))
    stack.configure(DRIFTBUS_SPEC=str(run / "fleet.toml"))
    stack.up()
    initial = versions(stack, "initial")
    assert len(initial) == models > 0 and all(each["version"] > 0 for each in initial)
    agent = start_device(stack, "pi")
    agent.wait_for("joined cluster")
    assert not versions(stack, "founding")
    assert operate(stack, "revoke", "pi") == ["revoked replay.device.pi"]
    agent.wait_for("this device was revoked")

    stack.down()
    stack.up("coordinator")
    assert stack.started["init"].lines[0] == "nothing to change"
    assert versions(stack, "initial")[0]["time"] == initial[0]["time"]


def test_the_demo_image_can_compare(stack):
    if IMAGES:
        run = replay(stack, "--compare")
        assert "central" in (run / "report.html").read_text()
    else:  # This machine's libraries would hide that the image lacks one.
        stages = (ROOT / "coordinator/Dockerfile").read_text().split("\nFROM ")
        (demo,) = (stage for stage in stages if stage.startswith("base AS demo"))
        assert re.search("apt-get install .*libgomp1", demo)


def test_the_documented_upgrade_builds_the_new_release():
    upgrading = (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1]
    starts = re.findall(r"docker compose .*\bup\b.*", upgrading)
    assert starts and all("--build" in command for command in starts)


def test_a_broker_that_denies_the_subscription_is_not_healthy(stack, folder):
    assert not stack.healthy("broker")
    stack.up("broker")
    stack.down()
    path = folder / "broker/dynamic-security.json"
    path.write_text(path.read_text().replace("$SYS/broker/uptime", "elsewhere"))
    broker = stack.start("broker")
    broker.wait_for(" running")
    assert not stack.healthy("broker")
    assert "u'driftbus-health'" in broker.log


def test_with_the_standby_profile_either_coordinator_leads_on_postgresql(stack, folder):
    if find_postgres() is None:
        pytest.skip("PostgreSQL is not installed (apt install postgresql)")
    stack.configure(COMPOSE_PROFILES="standby", DRIFTBUS_DB_PASSWORD="pw")
    stack.up("coordinator", "standby")
    standby = stack.started["standby"]
    standby.wait_for("standing by")
    stack.started["coordinator"].kill()
    standby.wait_for("connected to")
    stack.wait_until_healthy("standby")
    stack.start("coordinator").wait_for("standing by")
    # Under Docker, the one that stands by would find no page at its own port.
    assert stack.healthy("coordinator", own_network=True)
    operate(stack, "status")
    operate(stack, "enroll", "pi", service="standby")
    assert not list((folder / "fleet").rglob("*.sqlite"))
