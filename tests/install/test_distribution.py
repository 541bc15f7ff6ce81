"""What the sdist and the wheel hold. `.ci/check-install` installs and runs them."""

import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [
    ROOT / folder for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]


def build(target, source, out):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", out]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(out.iterdir())


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", ROOT, folder / "dist")) as sdist:
        sdist.extractall(folder, filter="data")
    return next(folder.glob("driftbus-*"))


def test_the_wheel_from_the_sdist_has_every_file_of_the_packages_and_no_other(unpacked, tmp_path):
    wanted = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    for data in ("demo.toml", "mosquitto.conf", "edge-agent.service", "index.html", "report.html"):
        assert any(name.endswith(f"/{data}") for name in wanted)
    with zipfile.ZipFile(build("wheel", unpacked, tmp_path)) as wheel:
        names = wheel.namelist()
        assert {name: wheel.read(name) for name in names if ".dist-info/" not in name} == wanted
    assert any(name.endswith("/licenses/LICENSE") for name in names)


def test_a_fleets_secrets_in_the_checkout_stay_out_of_the_sdist(unpacked, tmp_path):
    for name in ("pi-1.bundle.json", "secrets/ca.key", "my-fleet/fleet.toml"):
        (unpacked / name).parent.mkdir(exist_ok=True)
        (unpacked / name).write_text("secret")
    with tarfile.open(build("sdist", unpacked, tmp_path)) as sdist:
        found = {n for n in sdist.getnames() if n.endswith((".bundle.json", ".key", "/fleet.toml"))}
    fixtures = ROOT.glob("tests/releases/**/fleet.toml")
    assert found == {f"{unpacked.name}/{path.relative_to(ROOT).as_posix()}" for path in fixtures}
