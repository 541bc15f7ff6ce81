"""Where a device's samples come from. Each module here is one `kind` of `[input]` table."""

from driftbus_shared import plugins
from driftbus_shared.config import Frozen
from driftbus_shared.spec import DataSpec


class Input(Frozen):
    """An `[input]` table. A module's subclass, named `INPUT`, adds its keys and its behaviour."""

    kind: str

    def check(self, data: DataSpec | None = None) -> str:
        """Say in one line what the input is, without consuming any of it, or raise `UserError`.

        With `data`, an input that has a header also checks its columns.
        """
        raise NotImplementedError


def input_type(kind: str) -> type[Input]:
    chosen: type[Input] = plugins.load(__name__, kind, "kind of input").INPUT
    return chosen
