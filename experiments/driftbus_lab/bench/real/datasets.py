"""The public data sets, as plans with default settings and a cold start."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from driftbus_agent.formats import ReadOptions
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import Request, load_logs
from driftbus_lab.plan import Plan, Record, Stream
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec


class DataSet(NamedTuple):
    """`files` is a pattern below the data's folder. `deal` devices take the rows in turn."""

    files: str
    target: str = ""
    features: tuple[str, ...] = ()
    device_column: str | None = None
    deal: int = 0
    time: str | None = None
    missing: tuple[str, ...] = ()

    def request(self, folder: Path) -> Request:
        if not (files := tuple(sorted(folder.glob(self.files)))):
            raise UserError(f"{folder} has no {self.files}. docs/results.md says where to get it")
        options = ReadOptions(missing=self.missing)
        return Request(
            files, self.target, self.features, self.device_column, options=options, time=self.time
        )


DATA_SETS = {
    "trucks": DataSet("trucks/*.csv", "fuel (g/s)", ("vel (mph)", "engine (rpm)")),
    "obd": DataSet(
        "obd/19drivers.csv",
        "MAF",
        ("ENGINE_RPM", "SPEED", "ENGINE_LOAD", "THROTTLE_POS"),
        "VEHICLE_ID",
    ),
    "bmw_i3": DataSet(
        "bmw_i3/trips_1hz.csv.gz",
        "power_kw",
        ("speed_kmh", "throttle_pct", "accel_ms2", "ambient_c"),
        "trip",
    ),
    "purpleair": DataSet("purpleair/*.csv.gz", "conc", ("A_B_Avg", "humidity_a", "temp_Celsius")),
    "pv_india": DataSet(
        "pv_india/*.csv.gz",
        "AC_POWER",
        ("IRRADIATION", "MODULE_TEMPERATURE", "AMBIENT_TEMPERATURE"),
    ),
    "load_covid": DataSet(
        "load_covid/*.csv.gz",
        "load_rel",
        ("temperature", "humidity", "cloud_cover", "hour", "weekday", "holiday"),
    ),
    "har_rfid": DataSet(
        "har_rfid/*.csv.gz",
        "activity",
        ("acc_frontal", "acc_vertical", "acc_lateral", "rssi", "antenna"),
    ),
    "skab": DataSet("skab/*.csv.gz", "Volume Flow RateRMS", time=""),
    "asd": DataSet("asd/*.csv.gz", "m13", tuple(f"m{n}" for n in range(1, 20) if n != 13)),
    "insects": DataSet("insects/gradual_balanced.csv.gz", "34", deal=4),
    "buses": DataSet(
        "buses/*.csv.gz",
        "hv_voltage",
        ("vhc_speed", "hv_current", "bcell_soc", "bcell_maxTemp", "bcell_minTemp", "mode"),
        missing=("65535",),
    ),
    "turbofan": DataSet("turbofan/*.csv.gz"),
    "wells_3w": DataSet(
        "wells_3w/*.csv.gz", features=("P-PDG", "P-TPT", "T-TPT", "P-MON-CKP", "T-JUS-CKP")
    ),
}
DATA_SETS["pv_india_1"] = DATA_SETS["pv_india"]._replace(files="pv_india/p1-*.csv.gz")
REGRESSION = ("trucks", "obd", "bmw_i3", "purpleair", "pv_india", "load_covid")
PREDICTED = (*REGRESSION, "har_rfid", "insects")
"""The others are for the benchmark of findings."""
RANGES = {
    "pv_india": {
        "IRRADIATION": (0, 1.5),
        "MODULE_TEMPERATURE": (0, 80),
        "AMBIENT_TEMPERATURE": (0, 50),
        "AC_POWER": (0, 1500),
    },
    "load_covid": {
        "temperature": (-30, 50),
        "humidity": (0, 100),
        "cloud_cover": (0, 100),
        "hour": (0, 23),
        "weekday": (0, 6),
        "holiday": (0, 1),
        "load_rel": (0, 2.5),
    },
}
"""For a privacy budget: round bounds, as an operator would state them."""


class Setting(NamedTuple):
    """Where the data is, and how its fleets are run."""

    folder: Path
    seeds: Sequence[int]
    learner: str
    transport: Literal["mqtt", "memory"]

    def plan(self, name: str, target: str | None = None) -> Plan:
        return replace(load_plan(self.folder, name, self.seeds[0], target), learner=self.learner)

    def run(self, plan: Plan) -> Record:
        return run_fleet(plan, self.transport)


def load_plan(folder: Path, name: str, seed: int = 0, target: str | None = None) -> Plan:
    data_set = DATA_SETS[name]._replace(target=target or DATA_SETS[name].target)
    logs = load_logs(data_set.request(folder))
    streams = logs.streams
    if count := data_set.deal:
        ((x, y, _),) = streams.values()
        streams = {f"device-{i + 1}": Stream(x[i::count], y[i::count]) for i in range(count)}
    return Plan(FleetSpec(fleet=name, data=logs.data), streams, seed)
