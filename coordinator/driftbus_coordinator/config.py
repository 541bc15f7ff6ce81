"""`fleet.toml`: the spec that devices receive, and the settings that stay on the server."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from driftbus_coordinator.aggregation.aggregators import AGGREGATORS, load_aggregator
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.config import Frozen, check_format, parse, read_toml
from driftbus_shared.errors import UserError, unknown
from driftbus_shared.policies import DETECTORS, OUTSIDE_DETECTORS, OUTSIDE_POLICIES, POLICIES
from driftbus_shared.spec import FleetSpec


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
    alerts: AlertSettings = AlertSettings()

    @property
    def spec(self) -> FleetSpec:
        return FleetSpec(**{name: getattr(self, name) for name in FleetSpec.model_fields})


def load_config(path: Path) -> FleetConfig:
    values = read_toml(path)
    check_format(values, path, 1)
    config = parse(values, FleetConfig, str(path), folder=path.absolute().parent)
    policy, settings = config.policy, config.coordinator
    if settings.initial_model and not config.data.target:
        raise UserError(f"{path}: coordinator.initial_model needs data.target")
    for key, name, built_in, others in (
        ("policy.name", policy.name, POLICIES, OUTSIDE_POLICIES),
        ("policy.retrain.detector", policy.retrain.detector, DETECTORS, OUTSIDE_DETECTORS),
        ("coordinator.aggregator", settings.aggregator, (), AGGREGATORS),
    ):
        if name not in built_in and name not in others:
            known = sorted([*built_in, *others.names()])
            raise UserError(f"{path}: {key}: {unknown('name', name, known)}")
    try:
        _check_options(config)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return config


def _check_options(config: FleetConfig) -> None:
    """A plug-in's wrong option is refused here, before any device is sent it."""
    policy, retrain = config.policy, config.policy.retrain
    load_aggregator(config.coordinator.aggregator, config.coordinator.aggregator_options)
    if policy.name not in POLICIES:
        OUTSIDE_POLICIES.factory(policy.name, "policy", policy.options)
    elif policy.options:
        raise UserError(f"the policy {policy.name!r} has no option {min(policy.options)!r}")
    if retrain.detector not in DETECTORS:
        OUTSIDE_DETECTORS.factory(retrain.detector, "detector", retrain.detector_options)
