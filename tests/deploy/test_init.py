import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from driftbus_coordinator.config import load_config
from driftbus_coordinator.deploy import broker_files
from driftbus_lab.broker import find_mosquitto
from driftbus_shared.topics import MAX_PAYLOAD, Publication
from tests.deploy.servers import driftbus
from tests.links import Peer, running, until

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "coordinator/fleet.example.toml"


def init(folder, *flags, code=0):
    return driftbus("init", "--config", folder / "fleet.toml", "--plugin=/x.so", *flags, code=code)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verify(folder, name, when=None):
    authority, server = (
        x509.load_pem_x509_certificate((folder / path).read_bytes())
        for path in ("secrets/ca.crt", "mosquitto/server.crt")
    )
    policy = PolicyBuilder().store(Store([authority])).time(when or datetime.now(UTC))
    return policy.build_server_verifier(x509.DNSName(name)).verify(server, [])


def test_a_second_run_changes_nothing(folder):
    init(folder, "--host", "hub.test", "--port", "9000")
    before = files(folder)
    assert "nothing to change" in driftbus("init", "--config", folder / "fleet.toml").output
    assert files(folder) == before


def test_secrets_are_private_unique_and_never_shown(folder):
    shown = "".join(init(folder / name).output for name in "ab")
    passwords = [path.read_text().strip() for path in folder.rglob("*.password")]
    assert len(set(passwords)) == len(passwords) == 8
    for path, content in files(folder).items():
        if b"PRIVATE KEY" in content or any(word.encode() in content for word in passwords):
            assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0, path
    assert not any(word in shown for word in passwords)


@pytest.mark.parametrize("year", [1970, 2026, 2106, 9000])
def test_the_certificates_hold_whatever_the_clock_says(folder, year):
    init(folder, "--host", "hub.test")
    when = datetime(year, 1, 1, tzinfo=UTC)
    assert len(verify(folder, "hub.test", when)) == 2
    if shutil.which("openssl"):
        command = ["openssl", "verify", "-x509_strict", "-attime", str(int(when.timestamp()))]
        files = ["-CAfile", "secrets/ca.crt", "mosquitto/server.crt"]
        subprocess.run([*command, *files], cwd=folder, check=True)


def test_a_new_host_is_added_under_the_same_authority(folder):
    init(folder, "--host", "old.test")
    authority = (folder / "secrets/ca.crt").read_bytes()
    output = init(folder, "--host", "New.Test", "--host", "192.0.2.7").output
    assert "mqtts://new.test:8883" in output and "restart it" in output
    assert (folder / "secrets/ca.crt").read_bytes() == authority
    assert verify(folder, "old.test") and verify(folder, "new.test")


def test_the_operators_text_is_kept(folder):
    own = EXAMPLE.read_text() + "# mine\n"
    (folder / "fleet.toml").write_text(own)
    init(folder)
    assert (folder / "fleet.toml").read_text().startswith(own)
    config = load_config(folder / "fleet.toml")
    assert (config.broker.username, config.watch.username) == (
        "example.coordinator",
        "example.watch",
    )
    assert config.broker.secret() != config.watch.secret()
    assert "would overwrite" in init(folder, "--spec", EXAMPLE, code=2).output

    (folder / "fleet.toml").write_text(own + '[broker]\nurl = "mqtt://127.0.0.1:1"\n')
    assert "your own [broker] was kept" in init(folder).output
    assert load_config(folder / "fleet.toml").broker.url == "mqtt://127.0.0.1:1"


def test_a_copied_spec_follows_its_original(folder):
    spec = folder / "spec.toml"
    for samples in (100, 200):
        spec.write_text(EXAMPLE.read_text().replace("= 300", f"= {samples}"))
        init(folder, "--spec", spec)
        assert load_config(folder / "fleet.toml").rounds.samples == samples


def spec_with_models(folder, named, *files):
    (folder / "run/models").mkdir(parents=True)
    for name in files:
        (folder / "run/models" / name).write_text(name)
    spec = folder / "run/fleet.toml"
    spec.write_text(f'{EXAMPLE.read_text()}[coordinator]\ninitial_model = "{named}"\n')
    return spec


def test_a_copied_spec_brings_its_models_and_drops_those_that_went(folder):
    spec = spec_with_models(folder, "models", "1.safetensors", "2.safetensors", "notes.txt")
    init(folder / "site", "--spec", spec)
    copies = load_config(folder / "site/fleet.toml").coordinator.initial_model
    assert copies.is_relative_to(folder / "site")
    assert sorted(files(copies).values()) == [b"1.safetensors", b"2.safetensors"]
    assert "nothing to change" in init(folder / "site", "--spec", spec).output
    (folder / "run/models/1.safetensors").unlink()
    (folder / "run/models/2.safetensors").write_text("newer")
    init(folder / "site", "--spec", spec)
    assert list(files(copies).values()) == [b"newer"]


def test_one_model_file_is_copied_from_the_folder_that_is_given(folder):
    spec = spec_with_models(folder, "models/b.weights", "a.safetensors", "b.weights")
    init(folder / "site", "--spec", spec.rename(folder / "spec.toml"), "--spec-dir", spec.parent)
    shutil.rmtree(spec.parent)
    copy = load_config(folder / "site/fleet.toml").coordinator.initial_model
    assert copy.read_text() == "b.weights"


@pytest.mark.parametrize(("named", "words"), [("gone", "cannot read"), ("models", "has no")])
def test_missing_models_are_named_before_anything_is_written(folder, named, words):
    output = init(folder / "site", "--spec", spec_with_models(folder, named), code=2).output
    assert words in output and f"run/{named}" in output and not (folder / "site").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "mqtts://hub"], "not a host name"),
        (["--host", "hub:8883"], "not a host name"),
        (["--host", "hub\nallow_anonymous true"], "not a host name"),
        (["--host", "10.0.0.300"], "not a host name"),
        (["--bind", "eth0"], "not an IP address"),
        (["--fleet", "a/b"], "letters, digits"),
        (["--spec", "no-such.toml"], "cannot read"),
        (["--spec-dir", "run"], "needs --spec"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(folder, flags, words):
    assert words in init(folder, *flags, code=2).output
    assert not any(folder.iterdir())


def test_it_refuses_to_replace_what_it_cannot_restore(folder):
    (folder / "etc").mkdir()
    (folder / "etc/mosquitto.conf").write_text("mine")
    assert "not written by" in init(folder, "--broker-dir", folder / "etc", code=2).output
    init(folder)
    shutil.rmtree(folder / "secrets")
    before = files(folder)
    assert "Restore that folder" in init(folder, code=2).output
    assert files(folder) == before


async def test_it_works_from_debians_conf_d_and_carries_the_largest_message(server):
    server.broker.stop()
    included, data = server.folder / "conf.d", server.folder / "data"
    included.mkdir()
    data.mkdir()
    data.chmod(0o777)
    (included / "driftbus.conf").symlink_to(server.site.folder / "mosquitto/mosquitto.conf")
    main = server.folder / "main.conf"
    main.write_text(f"persistence true\npersistence_location {data}/\ninclude_dir {included}\n")
    server.processes.start("debian", find_mosquitto(), "-c", main).wait_for(" running")
    peer = Peer(load_config(server.config).broker, "c", ["driftbus/example/#"])
    async with running(peer):
        peer.publish(Publication("driftbus/example/library/0", bytes(MAX_PAYLOAD)))
        await until(lambda: peer.heard)
    assert len(peer.payloads[0]) == MAX_PAYLOAD


def test_where_apparmor_confines_mosquitto_it_says_how_to_let_it_in(folder, monkeypatch):
    monkeypatch.setattr(broker_files, "APPARMOR", profiles := folder / "apparmor.d")
    assert "AppArmor" not in init(folder / "site").output
    (profiles / "local").mkdir(parents=True)
    (profiles / "mosquitto").touch()
    (line,) = (each for each in init(folder / "site").output.splitlines() if "tee -a" in each)
    subprocess.run(line.replace("sudo ", ""), shell=True, check=True)
    assert (profiles / "local/mosquitto").read_text() == f'"{folder}/site/mosquitto/**" rwk,\n'
    assert "AppArmor" not in init(folder / "site").output
