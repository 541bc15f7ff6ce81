"""The agent as a Python object, in river's style."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from driftbus_agent.config import load_config
from driftbus_agent.core.agent import Agent
from driftbus_agent.formats.names import fold
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime.background import Background
from driftbus_agent.serving.answers import Answer
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline, Values
from driftbus_agent.serving.settings import LabelSettings
from driftbus_agent.serving.waiting import Served
from driftbus_agent.storage.waiting_file import WaitingFile
from driftbus_shared.config import parse
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec

T = TypeVar("T")
Features = Mapping[Any, Any]


class Device:
    """A member of a fleet, configured by an agent.toml whose `[input]` is left unused.

    It starts at once, in the background. The first call waits up to `timeout` seconds for a spec,
    which takes the broker only if none is cached or configured. No later call waits for the
    network, and any thread or coroutine may make one. Close it, or use `with` or `async with`.
    """

    _last: tuple[Features, str, Answer, Served | None] | None = None

    def __init__(
        self, config: str | os.PathLike[str] = "agent.toml", *, timeout: float | None = 60.0
    ) -> None:
        background = Background(load_config(Path(config)), timeout)
        self._setup(background.call, background.close)

    @classmethod
    def standalone(
        cls,
        features: Sequence[Hashable],
        classes: Sequence[Hashable] = (),
        *,
        categories: Mapping[str, Sequence[str]] | None = None,
        kinds: Mapping[Any, str] | None = None,
        target_kind: str | None = None,
        hidden: Sequence[int] = (16, 16),
        learner: str = "numpy",
        seed: int = 0,
    ) -> Self:
        """A model in memory, with no broker, thread or file. Without `classes`, a regressor."""
        if isinstance(features, str) or isinstance(classes, str):
            raise UserError("Device.standalone: features and classes are lists, not strings")
        names = [str(name) for name in features]
        task = "regression" if not len(classes) else "binary" if len(classes) == 2 else "multiclass"
        target = "(target)"
        while target in map(fold, names):
            target = f"({target})"
        declared = {str(name): kind for name, kind in (kinds or {}).items()}
        data = {
            "features": names,
            "target": target,
            "task": task,
            "classes": [str(name) for name in classes],
            "categories": categories or {},
            "kinds": declared | ({target: target_kind} if target_kind else {}),
        }
        values = {"data": data, "model": {"hidden": hidden}, "policy": {"name": "local"}}
        spec = parse({"fleet": "standalone", **values}, FleetSpec, "Device.standalone")
        agent = Agent(spec, "standalone", load_backend(learner, spec), boot=1, seed=seed)
        pipeline = SamplePipeline(agent, labels := LabelSettings())
        pipeline.waiting.overflow = WaitingFile(None, labels, agent)
        device = cls.__new__(cls)
        device._setup(lambda action: action(pipeline), lambda: None)
        device._spelling = {str(name): name for name in classes}
        return device

    def predict_one(self, x: Features) -> Any:
        """The class, or the target's value."""
        predicted = self._on_pipeline(lambda pipeline: self._ask(pipeline, x, "one")).prediction
        return self._own(predicted) if isinstance(predicted, str) else predicted

    def predict_proba_one(self, x: Features) -> dict[Any, float]:
        """The probability of each class."""

        def ask(pipeline: SamplePipeline) -> dict[str, float]:
            if pipeline.data.task == "regression":
                raise UserError("a regression task has no probabilities; use predict_one")
            return self._ask(pipeline, x, "proba").probabilities or {}

        return {self._own(name): p for name, p in self._on_pipeline(ask).items()}

    def learn_one(self, x: Features, y: object) -> None:
        """Score and learn the label of a prediction that was made for `x`, now or earlier."""

        def learn(pipeline: SamplePipeline) -> None:
            served = self._waiting(pipeline, x)
            pipeline.attach_label(served, pipeline.encode_label(y))
            self._last = None
            if isinstance(served.label, str) and isinstance(y, Hashable):
                self._spelling.setdefault(served.label, y)

        self._on_pipeline(learn)

    def answer(self, x: Features, id: str | int | None = None) -> Answer:
        """Predict, with all that is known about the prediction. Its id is for `label`.

        In a fleet without a target, this is how a sample is given, and `prediction` is None.
        """
        given = None if id is None else str(id)
        return self._on_pipeline(lambda on: on.predict(on.read(_record(x)), given)[0])

    def label(self, id: str | int, y: object) -> str:
        """The label of an earlier answer: `learned`, `duplicate`, `unknown` or `unusable`."""
        return self._on_pipeline(lambda pipeline: pipeline.label(str(id), y))

    def status(self) -> dict[str, object]:
        """The device's cluster, version and counts."""
        return self._on_pipeline(SamplePipeline.status)

    def close(self) -> None:
        """Save a checkpoint and leave the fleet."""
        self._close()

    def __enter__(self) -> Self:
        try:
            self.status()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.__enter__)
        except asyncio.CancelledError:
            await asyncio.to_thread(self.close)
            raise

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.to_thread(self.close)

    # river judges a pipeline by its last step. These two let it judge a device the same way, and
    # only river reads them, so river is imported only where it is already in use.

    _supervised = True

    @property
    def _last_step(self) -> object:
        from river import dummy, stats

        if self._on_pipeline(lambda pipeline: pipeline.data.task) == "regression":
            return dummy.StatisticRegressor(stats.Mean())
        return dummy.PriorClassifier()

    def _setup(
        self, call: Callable[[Callable[[SamplePipeline], Any]], Any], close: Callable[[], None]
    ) -> None:
        self._call, self._close = call, close
        self._lock = threading.Lock()
        self._spelling: dict[str, Hashable] = {}

    def _on_pipeline(self, action: Callable[[SamplePipeline], T]) -> T:
        def counted(pipeline: SamplePipeline) -> T:
            try:
                return action(pipeline)
            except Rejected as error:
                pipeline.reject(str(error))
                raise

        with self._lock:
            result: T = self._call(counted)
        return result

    def _ask(self, pipeline: SamplePipeline, x: Features, method: str) -> Answer:
        """`predict_one` and `predict_proba_one` in a row, on one dict, are one sample."""
        if not pipeline.data.target:
            raise UserError("the fleet has no data.target to predict. Give samples to answer(x)")
        values, lost = pipeline.look_at(_record(x))
        key = _key(pipeline, values)
        if self._last:
            asked, how, answer, served = self._last
            if asked is x and how not in (method, "both") and served and served.key == key:
                self._last = x, "both", answer, served
                return answer
        pipeline.count_cells(values, lost)
        answer, served = pipeline.predict(values, key=key)
        self._last = x, method, answer, served
        return answer

    def _waiting(self, pipeline: SamplePipeline, x: Features) -> Served:
        """The prediction just made for this very dict, else the oldest for equal features."""
        pipeline.require_target()
        values, lost = pipeline.look_at(_record(x))
        key = _key(pipeline, values)
        just_asked = self._last is not None and self._last[0] is x
        if not (served := pipeline.waiting.unlabelled(key, newest=just_asked)):
            pipeline.count_cells(values, lost)
            served = pipeline.predict(values, key=key)[1]
        assert served
        return served

    def _own(self, name: str) -> Hashable:
        """A class as the caller gave it to `learn_one`; before that, as Python would write it."""
        if name in self._spelling:
            return self._spelling[name]
        with contextlib.suppress(ValueError):
            if str(int(name)) == name:
                return int(name)
        return {"true": True, "false": False}.get(name.lower(), name)


def _record(x: Features) -> dict[str, object]:
    if not hasattr(x, "items"):
        raise Rejected(f"the features must be a dict, not {type(x).__name__}")
    return {str(name): value for name, value in x.items()}


def _key(pipeline: SamplePipeline, values: Values) -> Hashable:
    return tuple(values.get(name) for name in pipeline.data.sources)
