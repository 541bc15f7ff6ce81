"""`fleet.toml`: the spec that devices receive, and the settings that stay on the server."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from driftbus_shared import plugins
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.config import ConfigPath, Frozen, check_format, parse, read_toml
from driftbus_shared.errors import UserError, unknown
from driftbus_shared.messages import MAX_CLUSTERS
from driftbus_shared.spec import FleetSpec


class CoordinatorSettings(Frozen):
    state_dir: ConfigPath = Field(Path("state"), validate_default=True)
    initial_model: ConfigPath | None = None
    aggregator: str = "fedavg"
    clip: float = Field(2.0, ge=0)
    max_clusters: int = Field(64, ge=1, le=MAX_CLUSTERS)
    max_devices: PositiveInt = 10_000
    messages_per_second: PositiveFloat = 50.0
    foundings_per_hour: PositiveFloat = 20.0
    keep_devices_days: PositiveFloat = 90.0
    keep_versions: PositiveInt = 32
    keep_events: PositiveInt = 100_000
    library_interval: PositiveFloat = 900.0
    library_budget: PositiveFloat = 2000.0

    @field_validator("clip")
    @classmethod
    def _check_clip(cls, clip: float) -> float:
        if 0 < clip < 1:
            raise ValueError("expected 0 for no clipping, or a factor of at least 1")
        return clip


class WebSettings(Frozen):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    names: tuple[str, ...] = ()


class FleetConfig(FleetSpec):
    format: Literal[1] = 1
    broker: BrokerSettings = BrokerSettings()
    watch: BrokerSettings | None = None
    coordinator: CoordinatorSettings = Field(default_factory=dict, validate_default=True)
    web: WebSettings = WebSettings()

    @property
    def spec(self) -> FleetSpec:
        return FleetSpec(**{name: getattr(self, name) for name in FleetSpec.model_fields})


def load_config(path: Path) -> FleetConfig:
    values = read_toml(path)
    check_format(values, path, 1)
    config = parse(values, FleetConfig, str(path), folder=path.absolute().parent)
    for key, package, name in (
        ("policy.name", "driftbus_agent.policies", config.policy.name),
        ("policy.retrain.detector", "driftbus_agent.detectors", config.policy.retrain.detector),
        (
            "coordinator.aggregator",
            "driftbus_coordinator.aggregators",
            config.coordinator.aggregator,
        ),
    ):
        if name not in (known := plugins.names(package)):
            raise UserError(f"{path}: {key}: {unknown('name', name, known)}")
    return config
