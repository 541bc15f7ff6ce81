"""A logger's own codes for no value, such as 65535."""

import contextlib
from collections.abc import Sequence

from driftbus_agent.formats.names import fold
from driftbus_agent.formats.numbers import NumberColumn, UnreadableError


class Missing:
    """A code matches as text in any column, and by its value in a column of numbers."""

    def __init__(self, codes: Sequence[str], decimal: str | None) -> None:
        self._texts = {fold(code) for code in codes}
        self.numbers: set[float | None] = set()
        for code in codes:
            with contextlib.suppress(UnreadableError):
                self.numbers.add(NumberColumn(decimal).read(code))

    def matches_text(self, cell: object) -> bool:
        return bool(self._texts) and fold(str(cell)) in self._texts
