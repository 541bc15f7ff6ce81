"""A file that another program keeps appending to, and may rotate or truncate."""

from driftbus_agent.inputs import Input
from driftbus_shared.config import ConfigPath
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec


class FollowInput(Input):
    path: ConfigPath

    def check(self, data: DataSpec | None = None) -> str:
        try:
            self.path.open("rb").close()
        except OSError as error:
            raise UserError(f"cannot read {self.path}: {error.strerror}") from None
        return f"{self.path} is readable"


INPUT = FollowInput
