"""What an application is told about a sample."""

import json
from dataclasses import dataclass, fields

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.task import Prediction


@dataclass(frozen=True, slots=True)
class Answer:
    """The agent's answer for one sample.

    `id` is the sample's own if it had one; send it back with the label. `prediction` is a class as
    the spec spells it, or a number in raw units. `probabilities` is None in regression. `cluster`
    and `version` are None while the device is in no cluster. `adapting` is true while the device is
    learning a concept that it has not yet placed.

    `time` is the sample's, in Unix seconds. In regression, the label lies from `lower` to `upper`
    nine times in ten; they are None until the device or its cluster has had a label. `borrowed`
    says that the device serves `cluster` without being a member, as one with no labels does.

    An angle's `prediction` is in [0, 360). Its interval runs across north unbroken, so `lower` may
    be negative and `upper` over 360.

    `uninformed` says that the prediction means nothing: the device has had no label, and has no
    model from the fleet.

    In a fleet without a target, an answer only confirms the sample: it has its `id` and `time`.
    """

    id: str
    prediction: str | float | None = None
    probabilities: dict[str, float] | None = None
    cluster: int | None = None
    version: int | None = None
    adapting: bool = False
    time: float | None = None
    lower: float | None = None
    upper: float | None = None
    borrowed: bool = False
    cluster_name: str | None = None
    uninformed: bool = False


def answer_for(id_: str, predicted: str | float, made: Prediction, agent: Agent) -> Answer:
    data, width = agent.spec.data, made.width
    probabilities = None
    if data.task != "regression":
        p = made.output.tolist()
        both = [1.0 - p[0], p[0]] if data.task == "binary" else p
        probabilities = dict(zip(data.classes, both, strict=True))
    return Answer(
        id_,
        predicted,
        probabilities,
        made.cluster,
        made.version,
        made.adapting,
        made.row.when.time,
        None if width is None else made.value - width,
        None if width is None else made.value + width,
        made.cluster is not None and made.cluster != agent.cluster,
        agent.membership.names.get(made.cluster or 0),
        made.uninformed,
    )


def as_json(answer: Answer) -> str:
    return json.dumps({field.name: getattr(answer, field.name) for field in fields(answer)})
