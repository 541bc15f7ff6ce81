"""From a scenario and the user's choices to a plan that a fleet can run."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from driftbus_agent.learning.learners import load_backend
from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.trainer import Trainer
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_lab.choices import ORACLE, choose
from driftbus_lab.oracle import Oracle
from driftbus_lab.plan import Plan
from driftbus_lab.scenarios.schema import Scenario
from driftbus_lab.scenarios.streams import draw, generate, generator, with_noise
from driftbus_lab.truth import Truth
from driftbus_shared import scaling
from driftbus_shared.config import Frozen, parse
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec

FLEET = "lab"

_THESIS_MODEL = {"activation": "relu", "scaling": "off", "precision": "single"}
_THESIS_TRAINING = {"learning_rate": 0.01, "batch": 1, "replay": 0}

F = TypeVar("F", bound=Frozen)


def build(
    scenario: Scenario,
    seed: int = 0,
    *,
    policy: str | None = None,
    detector: str | None = None,
    hidden: Sequence[int] | None = None,
    learner: str = "auto",
    noise: float | None = None,
    thesis: bool = False,
) -> tuple[Plan, Truth]:
    """None keeps what the scenario says. `thesis` takes the staggered-drift thesis's learner in
    place of the defaults; what the scenario sets itself still holds."""
    if noise is not None:
        scenario = scenario.model_copy(update={"noise": noise})
    spec = fleet_spec(scenario, policy=policy, detector=detector, hidden=hidden, thesis=thesis)
    streams, truth = generate(scenario, seed)
    first = truth.concepts.index(scenario.concept_of(scenario.first)) if scenario.pretrain else None
    plan = Plan(
        spec=spec,
        streams=streams,
        seed=seed,
        learner=learner,
        initial=_pretrain(scenario, spec, learner, seed) if scenario.pretrain else None,
        settings=CoordinatorSettings(clip=0) if thesis else CoordinatorSettings(),
        rate=scenario.rate,
        label_delay=scenario.label_delay,
        unlabelled=frozenset(scenario.unlabelled),
        policy=Oracle(truth, first) if spec.policy.name == ORACLE else None,
    )
    return plan, truth


def fleet_spec(
    scenario: Scenario,
    *,
    policy: str | None = None,
    detector: str | None = None,
    hidden: Sequence[int] | None = None,
    thesis: bool = False,
) -> FleetSpec:
    parts = {
        "fleet": FLEET,
        "data": scenario.data,
        "model": _under(scenario.model, _THESIS_MODEL if thesis else {}),
        "training": _under(scenario.training, _THESIS_TRAINING if thesis else {}),
        "policy": scenario.policy,
        "rounds": scenario.rounds,
        "privacy": scenario.privacy,
    }
    spec = parse(parts, FleetSpec, scenario.name)
    return choose(spec, policy, detector, hidden, scenario.detectors)


def _under(settings: F, defaults: Mapping[str, object]) -> F:
    unset = {k: v for k, v in defaults.items() if k not in settings.model_fields_set}
    return settings.model_copy(update=unset)


def _pretrain(scenario: Scenario, spec: FleetSpec, learner: str, seed: int) -> Model:
    """One pass over fresh samples of the first concept, as a device would train."""
    rng = generator(seed, "pretrain")
    x, y, _ = draw(scenario, scenario.first, scenario.pretrain, rng)
    y = with_noise(scenario, y, rng)
    backend = load_backend(learner, spec)
    scale = scaling.starting_scaling(spec)
    if spec.model.scaling == "auto":
        scale = scaling.scaling_for(spec, scaling.measure(spec, x, y))
    model = Model(weights=backend.initial_weights(rng), scaling=scale)
    trainer = Trainer(spec, backend, rng, model)
    for position, label in enumerate(y.tolist()):
        trainer.add(Sample(position, x[position], label))
    trainer.flush()
    return trainer.learner.model()
