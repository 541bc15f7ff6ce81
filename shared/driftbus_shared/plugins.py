"""Folders in which each module is one choice: policies, detectors, learners, commands and so on.

A module `mddm_g.py` is the choice `mddm-g`; `global_.py` is `global`. Modules that start with an
underscore are not choices. A name is only ever looked up among the files that are installed, so a
name from the wire can select code but never supply it.
"""

import importlib
import importlib.util
import pkgutil
from functools import cache
from pathlib import Path
from types import ModuleType

from driftbus_shared.errors import missing_extra, unknown


@cache
def _modules(package: str) -> dict[str, str]:
    root, *folders = package.split(".")
    spec = importlib.util.find_spec(root)
    locations = (spec and spec.submodule_search_locations) or []
    found = pkgutil.iter_modules([str(Path(place, *folders)) for place in locations])
    return {m.name.rstrip("_").replace("_", "-"): m.name for m in found if m.name[0] != "_"}


def names(package: str) -> list[str]:
    """The choices in `package`, found without importing it."""
    return sorted(_modules(package))


def load(package: str, name: str, what: str) -> ModuleType:
    """Import the choice `name`. `what` is the word for it in an error message."""
    if name not in _modules(package):
        raise unknown(what, name, names(package))
    try:
        return importlib.import_module(f"{package}.{_modules(package)[name]}")
    except ModuleNotFoundError as error:
        raise missing_extra(error) from None
