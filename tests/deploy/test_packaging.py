import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_what_the_dockerfile_copies_builds_a_wheel_with_the_shipped_files(tmp_path):
    pytest.importorskip("hatchling")
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "coordinator/Dockerfile").read_text(), re.M)
    assert {name.split("/")[0] for name in allowed} == set(" ".join(copies).split())
    for name in allowed:
        if (ROOT / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(ROOT / name, tmp_path / name)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        for inside, outside in {
            "driftbus_coordinator/deploy/mosquitto.conf": "broker/mosquitto.conf",
            "driftbus_coordinator/deploy/example.toml": "coordinator/fleet.example.toml",
        }.items():
            assert wheel.read(inside) == (ROOT / outside).read_bytes()
        assert b"[Service]" in wheel.read("driftbus_agent/deploy/edge-agent.service")
