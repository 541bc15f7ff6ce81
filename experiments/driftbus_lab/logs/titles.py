"""Making sure that one name means one quantity in all files."""

from collections.abc import Mapping

from driftbus_agent.formats.names import fold, untagged
from driftbus_lab.logs.request import Request
from driftbus_shared.errors import UserError


class Titles:
    """`Temp` finds both `Temp, °C` and `Temp, °F`, which must not pass for one column."""

    def __init__(self, request: Request) -> None:
        self._mapped = request.columns
        self._first: dict[str, tuple[str, str]] = {}

    def check(self, titles: Mapping[str, str], path: str) -> None:
        for name, tagged in titles.items():
            title = untagged(tagged)
            if name in self._mapped or not fold(title).startswith(f"{fold(name)}, "):
                continue
            first, file = self._first.setdefault(name, (title, path))
            if fold(first) != fold(title):
                raise UserError(
                    f"{name!r} is {first!r} in {file}, but {title!r} in {path}. "
                    f'If their units are the same, say so: --column "{name}={title}"'
                )
