"""Noticing a column that never comes, which is most often a misspelt name."""

import logging
from collections.abc import Callable, Iterable, Mapping

from driftbus_agent.formats import Columns
from driftbus_agent.formats.json_lines import key_path
from driftbus_agent.formats.names import nearest, shown

log = logging.getLogger(__name__)

_SOON, _LATE = 3, 500
"""Records. The first is enough if another name looks much like the absent one."""
_MAX_NAMES = 200


class Absences:
    """Warns once for each of `names`, and drops those that come.

    An input with a header sets `titles`, to give all it has.
    """

    def __init__(self, columns: Columns, names: Iterable[str]) -> None:
        self.titles: Callable[[], Iterable[str]] = tuple
        self._columns = columns
        self.names = list(names)
        self._keys: dict[str, None] = {}
        self._records = 0

    def see(self, values: Mapping[str, object], keys: Iterable[str] = ()) -> None:
        """`values` are one record's wanted ones, and `keys` all that it had."""
        self.names = [name for name in self.names if values.get(name) is None]
        if len(self._keys) < _MAX_NAMES:
            self._keys |= dict.fromkeys(map(str, keys))
        self._records += 1
        if self._records >= _SOON and self._records % max(_SOON, self._records // 8) == 0:
            self.warn(only_misspelt=self._records < _LATE)

    def found(self, name: str) -> None:
        """It has come, though unreadable, or as a label that is given to `Device`."""
        if name in self.names:
            self.names.remove(name)

    def warn(self, only_misspelt: bool = False) -> None:
        columns = self._columns
        taken = {key_path(key) for name in columns.names for key in columns.spellings(name)}
        seen = [key for key in (*self.titles(), *self._keys) if key_path(key) not in taken]
        lacking = "predictions lack it" if columns.target else "it is not monitored"
        for name in list(self.names) if self._records else ():
            wanted = columns.spellings(name)[0]
            if (near := nearest(wanted, seen[:_MAX_NAMES])) or not only_misspelt:
                self.names.remove(name)
                hint = f" The nearest name seen is {shown(near)}: [input.columns] can map it."
                log.warning(
                    "%s has not come in %d records, so %s.%s",
                    shown(wanted),
                    self._records,
                    "nothing is learned" if name == columns.target else lacking,
                    hint if near else "",
                )
