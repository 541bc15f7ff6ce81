"""How a replay's time grows with the length of a log, which is repeated to make it longer."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.real.datasets import DATA_SETS, Setting
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import load_logs

DATA = "trucks"


def check(setting: Setting, card: Scorecard) -> None:
    """The CPU time to read and run a file repeated ten times, over that for the file itself."""
    request, plan = DATA_SETS[DATA].request(setting.folder), setting.plan(DATA)
    log = request.files[0]
    header, *rows = log.read_bytes().splitlines()
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, log.name)
        for lines in (rows[:1000], rows, rows * 10):  # the first pays for imports and compiling
            path.write_bytes(b"\n".join([header, *lines]))
            start = time.process_time()
            streams = load_logs(replace(request, files=(path,))).streams
            run_fleet(replace(plan, streams=streams), "memory")
            seconds.append(time.process_time() - start)
    ratio = seconds[2] / seconds[1]
    card.add(f"{DATA}: replay's CPU time, 10 x the rows", f"{ratio:.1f} x", "<= 12 x", ratio <= 12)
