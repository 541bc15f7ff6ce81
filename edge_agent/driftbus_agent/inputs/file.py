"""A file that is read once, from start to end."""

from pydantic import PositiveFloat

from driftbus_agent.inputs import Input
from driftbus_shared.config import ConfigPath
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec


class FileInput(Input):
    """`rate` is in rows per second. Without it, the file is read as fast as possible."""

    path: ConfigPath
    rate: PositiveFloat | None = None

    def check(self, data: DataSpec | None = None) -> str:
        try:
            self.path.open("rb").close()
        except OSError as error:
            raise UserError(f"cannot read {self.path}: {error.strerror}") from None
        return f"{self.path} is readable"


INPUT = FileInput
