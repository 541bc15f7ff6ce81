"""`agent.toml`: who the device is, where its broker is, and where its samples come from."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo

from driftbus_agent.inputs import INPUTS, Input, input_type
from driftbus_agent.learning.learners import LEARNERS
from driftbus_agent.serving.settings import LabelSettings
from driftbus_agent.storage.checkpoint_file import CheckpointSettings
from driftbus_agent.storage.evidence_folder import EvidenceSettings
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.config import ConfigPath, Frozen, Options, check_format, parse, read_toml
from driftbus_shared.errors import UserError, unknown
from driftbus_shared.spec import Name, PrivacySpec

FORMAT = 1


class LearnerSettings(Frozen):
    """`module` is "package.module:callable", for a fleet whose model is a custom torch module."""

    name: str = "auto"
    module: str | None = None
    options: Options = Field(default_factory=dict)


class OutputSettings(Frozen):
    """`answers` gets a line of JSON per answer ("-" is standard output). `log` is a CSV file."""

    answers: Literal["-"] | ConfigPath | None = None
    log: ConfigPath | None = None


def _chosen_input(table: Any, info: ValidationInfo) -> Any:
    """Validate `[input]` against the keys of the kind that it names."""
    if not isinstance(table, dict):
        return table
    if not isinstance(kind := table.get("kind"), str):
        raise ValueError(f"kind is required: one of {', '.join(INPUTS.names())}")
    try:
        chosen = input_type(kind)
    except UserError as error:
        raise ValueError(str(error)) from None
    return chosen.model_validate(table, extra="forbid", context=info.context)


class AgentConfig(Frozen):
    format: Literal[1] = 1
    fleet: Name
    device: Name
    state_dir: ConfigPath = Field(Path("state"), validate_default=True)
    spec: ConfigPath | None = None
    broker: BrokerSettings | None = None
    input: Annotated[SerializeAsAny[Input], BeforeValidator(_chosen_input)] | None = None
    output: OutputSettings = OutputSettings()
    learner: LearnerSettings = LearnerSettings()
    labels: LabelSettings = LabelSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    privacy: PrivacySpec = PrivacySpec()
    """What the device demands of the fleet's spec."""


def load_config(path: Path) -> AgentConfig:
    values = read_toml(path)
    check_format(values, path, FORMAT)
    config = parse(values, AgentConfig, str(path), folder=path.absolute().parent)
    if config.learner.name != "auto" and config.learner.name not in LEARNERS:
        known = ["auto", *LEARNERS.names()]
        raise UserError(f"{path}: learner.name: {unknown('learner', config.learner.name, known)}")
    if config.broker is None and config.spec is None:
        raise UserError(f"{path}: add a [broker] table, or name a spec file to run without one")
    files = {
        "output.log": config.output.log,
        "output.answers": config.output.answers,
        "input.path": getattr(config.input, "path", None),
    }
    for (key, file), (other_key, other) in itertools.combinations(files.items(), 2):
        if isinstance(file, Path) and isinstance(other, Path) and file.resolve() == other.resolve():
            raise UserError(f"{path}: {key} and {other_key} are the same file")
    return config
