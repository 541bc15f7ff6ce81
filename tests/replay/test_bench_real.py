"""The benchmark on real logs judges fairly. The files here only have the real ones' form."""

import numpy as np
from click.testing import CliRunner

from driftbus_lab.cli import main


def bench(folder, *arguments):
    return CliRunner().invoke(main, ["bench", "real", str(folder), *arguments])


def test_a_miss_exits_1(tmp_path):
    """A log so short that no alarm is allowed, with a slope that may change near its end."""
    (tmp_path / "obd").mkdir()

    def alarms(slope):
        lines = ["VEHICLE_ID;ENGINE_RPM;SPEED;ENGINE_LOAD;THROTTLE_POS;MAF"]
        for row, (rpm, *rest, noise) in enumerate(np.random.default_rng(0).random((1600, 5))):
            cells = rpm, *rest, rpm * (slope if row > 1200 else 1) + noise / 10
            lines.append(";".join(["van", *(f"{cell:.3f}" for cell in cells)]))
        (tmp_path / "obd/19drivers.csv").write_text("\n".join(lines))
        return bench(tmp_path, "--part", "alarms", "--seeds", "1", "--learner", "numpy")

    assert alarms(1).exit_code == 0
    result = alarms(-5)
    assert result.exit_code == 1 and "MISS  obd: alarms in 1,600 samples" in result.output


def test_missing_data_exits_2(tmp_path):
    result = bench(tmp_path)
    assert result.exit_code == 2 and "trucks/*.csv" in result.output
