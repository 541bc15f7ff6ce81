"""Where a device's samples come from. Each module here is one `kind` of `[input]` table."""

from collections.abc import AsyncIterator, Mapping
from typing import ClassVar

from pydantic import Field

from driftbus_agent.formats.options import ValueOptions
from driftbus_agent.serving.answer_stream import AnswerStream
from driftbus_agent.serving.answers import Answer
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline
from driftbus_shared.plugins import Choices
from driftbus_shared.spec import DataSpec

INPUTS = Choices("kind of input", __name__, "driftbus.inputs")


class Input(ValueOptions):
    """An `[input]` table. A module's subclass, named `INPUT`, adds its keys and its behaviour."""

    kind: str
    columns: dict[str, str] = Field(default_factory=dict)
    default_answers: ClassVar[str | None] = None

    def check(self, data: DataSpec | None = None) -> str:
        """Say in one line what the input is, without consuming any of it, or raise `UserError`.

        With `data`, an input that has a header also checks its columns.
        """
        return f"the {self.kind} input is read when the agent runs"

    def prepare(self) -> None:
        """Raise `UserError` for what no waiting will mend, before the agent waits for its spec."""
        self.check()

    def records(self) -> AsyncIterator[Mapping[str, object]]:
        """Each sample or late label, by column name. An input defines this, or its own `feed`."""
        raise NotImplementedError

    async def run(self, pipeline: SamplePipeline, answers: AnswerStream) -> None:
        pipeline.read_with(self, self.columns)
        await self.feed(pipeline, answers)
        pipeline.absences.warn()

    async def feed(self, pipeline: SamplePipeline, answers: AnswerStream) -> None:
        """Hand the pipeline every record, awaiting `answers.ready()` before each, until the end."""
        async for record in self.records():
            await answers.ready()
            try:
                if isinstance(result := pipeline.take(pipeline.read(record)), Answer):
                    answers.write(result)
            except Rejected as error:
                pipeline.reject(f"{self.kind}: {error}")


def last_time(pipeline: SamplePipeline) -> tuple[float | None, float]:
    """The time of the device's newest sample, and the usual step between two."""
    timeline = pipeline.agent.timeline
    return timeline.newest, timeline.usual_step


def input_type(kind: str) -> type[Input]:
    chosen: type[Input] = INPUTS.part(kind, "INPUT")
    return chosen
