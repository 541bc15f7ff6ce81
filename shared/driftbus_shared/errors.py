"""The failures that a command reports in one line instead of a traceback."""

import difflib
from collections.abc import Iterable


class DriftbusError(Exception):
    """Something went wrong that the message explains. The command exits 1."""

    exit_code = 1


class UserError(DriftbusError):
    """The user's input or configuration is wrong. The command exits 2."""

    exit_code = 2


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one and the full list."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"unknown {what} {name!r}.{hint} Known: {', '.join(names)}")


def first_of(error: BaseException) -> BaseException:
    """The failure itself, however many task groups it has passed through."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


_EXTRAS = {
    "coordinator": "aiohttp apprise cryptography onnx prometheus_client rich safetensors tomli_w",
    "lab": "amqtt jinja2 joblib lightgbm matplotlib openpyxl pyarrow",
    "postgres": "psycopg",
    "river": "river",
    "torch": "torch",
    "fast": "numba",
    "dask": "dask distributed",
    "shift": "huggingface_hub PIL scipy sklearn transformers",
}


def missing_extra(error: ModuleNotFoundError, extra: str | None = None) -> UserError:
    """Name the install command for a missing optional package; re-raise for any other module."""
    package = (error.name or "").partition(".")[0]
    extra = extra or next((e for e, names in _EXTRAS.items() if package in names.split()), None)
    if extra is None:
        raise error
    return UserError(
        f'{package} is not installed. In the Driftbus checkout, run: pip install ".[{extra}]"'
    )
