"""Standard input."""

from driftbus_agent.inputs import Input
from driftbus_shared.spec import DataSpec


class StdinInput(Input):
    def check(self, data: DataSpec | None = None) -> str:
        return "standard input is read when the agent runs"


INPUT = StdinInput
