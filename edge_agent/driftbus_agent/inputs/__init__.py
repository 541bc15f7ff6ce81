"""Where a device's samples come from. Each module here is one `kind` of `[input]` table."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

from driftbus_shared import plugins
from driftbus_shared.config import Frozen
from driftbus_shared.spec import DataSpec

if TYPE_CHECKING:
    from driftbus_agent.answer_stream import AnswerStream
    from driftbus_agent.desk import Desk


class Origin(NamedTuple):
    """Recognises a file after a restart or a rename: `crc` is that of its first `head` bytes.

    `size` is how long it was known to be. `columns` serve a successor that lacks a header.
    """

    inode: int
    size: int
    head: int
    crc: int
    columns: tuple[str, ...] = ()


class Position(NamedTuple):
    """The last line that was used."""

    origin: Origin
    line: int


class Input(Frozen):
    """An `[input]` table. A module's subclass, named `INPUT`, adds its keys and its behaviour."""

    kind: str
    default_answers: ClassVar[str | None] = None

    def check(self, data: DataSpec | None = None) -> str:
        """Say in one line what the input is, without consuming any of it, or raise `UserError`.

        With `data`, an input that has a header also checks its columns.
        """
        raise NotImplementedError

    def prepare(self) -> None:
        """Raise `UserError` for what no waiting will mend, before the agent waits for its spec."""
        self.check()

    async def feed(self, desk: "Desk", answers: "AnswerStream") -> None:
        """Hand the desk every record, awaiting `answers.ready()` before each, until the end."""
        raise NotImplementedError


def input_type(kind: str) -> type[Input]:
    chosen: type[Input] = plugins.load(__name__, kind, "kind of input").INPUT
    return chosen
