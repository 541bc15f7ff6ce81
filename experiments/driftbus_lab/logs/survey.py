"""Working out the features, the task, the classes and the categories from the files."""

import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from driftbus_agent.features.encoder import word_key
from driftbus_agent.formats import Columns
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.formats.numbers import BLANKS, OFFLINE, is_blank, take_apart
from driftbus_lab.logs.kinds import find_kinds
from driftbus_lab.logs.request import Request
from driftbus_shared.config import parse
from driftbus_shared.errors import UserError
from driftbus_shared.reading import TableFormat
from driftbus_shared.spec import MAX_CLASSES, DataSpec, Task

MAX_CATEGORIES = 256
_MAX_INFERRED_CLASSES = 20
"""A target of whole numbers with more values than this is taken for a quantity."""
_STRAY = 0.05
"""Labels that fit no class of the task are strays, and are not learned, up to this share."""


class Words:
    """The distinct values of a text column. Each is known by its commonest spelling."""

    def __init__(self) -> None:
        self._spellings: dict[str | float, Counter[str]] = {}

    def __len__(self) -> int:
        return len(self._spellings)

    def add(self, text: str) -> None:
        if text.lower() not in BLANKS:
            self._spellings.setdefault(word_key(text), Counter())[text] += 1

    def counts(self) -> dict[str, int]:
        """Numbers in order of size, then words in order of the alphabet."""
        keys = sorted(self._spellings, key=lambda key: (isinstance(key, str), key))
        if "unavailable" in keys and len(states := [k for k in keys if k not in OFFLINE]) > 1:
            keys = states  # Home Assistant's log, in which these words are no states
        return {self._spellings[k].most_common(1)[0][0]: self._spellings[k].total() for k in keys}


def survey(request: Request) -> tuple[DataSpec, list[str], dict[str, Path]]:
    """The spec, the columns left out of the default features, and a file for each that lacks it."""
    kinds, lacking = find_kinds(request)
    left_out = list(lacking)
    for name in filter(None, (request.target, *request.features)):
        if kinds[name].is_empty:
            _require_rows(request)
            raise UserError(f"column {name!r} has no value in any row of {_files(request)}")
    features = request.features
    if not features:
        others = [name for name in kinds if name not in request.named]
        features = tuple(name for name in others if kinds[name].fit_by_default)
        left_out = [name for name in others if name not in features] + left_out
        if not features and not request.horizon:
            _require_rows(request)
            besides = " besides the target" * bool(request.target)
            raise UserError(
                f"{_files(request)}: no column of numbers{besides}. "
                "Name the features with --features; those may hold words too"
            )
    numeric = bool(request.target) and kinds[request.target].mostly_numbers
    if request.task == "regression" and not numeric:
        raise UserError(f"column {request.target!r} holds words, but regression needs numbers")

    texts = [name for name in features if not kinds[name].reads_as_numbers]
    settled = not request.target or request.task == "regression" or request.classes
    labels = [] if settled else [request.target]
    words = _collect(request, features, texts + labels, may_be_quantity=numeric)
    task, classes = (
        _task(request, words.get(request.target), numeric) if request.target else (None, [])
    )
    used = (*features, request.target)
    for name in request.kinds:
        if _spelt(name, used) not in used:
            raise UserError(
                f"--kind names {name!r}, which is not a feature or the target. "
                f"Those are {', '.join(map(shown, filter(None, used)))}"
            )
    values = {
        "features": features,
        "target": request.target,
        "task": task,
        "classes": classes,
        "categories": {name: list(words[name].counts()) for name in texts},
        "time": request.time or None,
        "horizon": request.horizon,
        "ranges": {_spelt(name, used): limits for name, limits in request.ranges.items()},
        "kinds": {_spelt(name, used): kind for name, kind in request.kinds.items() if kind},
        "optional": [_spelt(name, features) for name in request.optional],
        "missing": request.options.missing,
        "reading": request.options.model_dump(include=set(TableFormat.model_fields))
        | {"columns": request.columns},
    }
    return parse(values, DataSpec, _files(request)), left_out, lacking


def _spelt(name: str, columns: Iterable[str]) -> str:
    return next((column for column in columns if fold(column) == fold(name)), name)


def _require_rows(request: Request) -> None:
    """Where columns seem to have no values, rows that cannot be read are the likelier cause."""
    with request.open(request.files[0], request.probe()) as table:
        rows = list(itertools.islice(table, 100))
    if rows and all(row.problem for row in rows):
        raise UserError(f"{table.file} has no row that can be read. The first: {rows[0].problem}")


def needs_target(flag: str) -> UserError:
    return UserError(f"{flag} needs --target. Without one, the logs are only monitored")


def check(request: Request) -> None:
    for key in () if request.target else ("task", "classes", "horizon"):
        if getattr(request, key):
            raise needs_target(f"--{key}")
    named = [*request.named, *filter(None, [request.time])]
    names = [fold(name) for name in named]
    if twice := next((n for n in named if names.count(fold(n)) > 1), None):
        raise UserError(
            f"column {twice!r} is named twice among --target, --features, --time "
            "and --device-column"
        )
    if len(set(map(word_key, request.classes))) < len(request.classes):
        raise UserError("--classes names the same class twice")


def _collect(
    request: Request, features: Iterable[str], names: list[str], may_be_quantity: bool
) -> dict[str, Words]:
    """The words of the readable rows. A target that proves to be a quantity is dropped."""
    words = {name: Words() for name in names}
    numbers = tuple(name for name in features if name not in words)
    texts_too = (request.target,) if request.target and request.target not in words else ()
    columns = Columns(numbers, (*words, *texts_too), request.optional)
    for path in request.files if words else ():
        with request.open(path, columns) as table:
            for row in table:
                for name in list(words):
                    if isinstance(text := row.values.get(name), str):
                        words[name].add(text)
                    target = name == request.target
                    if len(words[name]) <= (MAX_CLASSES if target else MAX_CATEGORIES):
                        continue
                    if not (target and may_be_quantity and request.task is None):
                        raise UserError(
                            f"{row.file}, line {row.line}: column {name!r} has more than "
                            + (f"{MAX_CLASSES} classes" if target else f"{MAX_CATEGORIES} words")
                            + f", which is the limit. The last is {shown(text)}"
                        )
                    del words[name]
                if not words:
                    return words
    return words


def _task(request: Request, labels: Words | None, numeric: bool) -> tuple[Task, list[str]]:
    if request.classes:
        task = request.task or ("binary" if len(request.classes) == 2 else "multiclass")
        return task, list(request.classes)
    if labels is None:
        return "regression", []
    counts = labels.counts()
    if numeric:
        counts = _without_strays(counts)
        if request.task is None and _is_quantity(counts):
            return "regression", []
    if request.task == "binary" and len(counts) > 2:
        commonest = dict(Counter(counts).most_common(2))
        if sum(commonest.values()) < (1 - _STRAY) * sum(counts.values()):
            raise UserError(
                f"a binary task has two classes, but column {request.target!r} has {len(counts)}. "
                "Use --task multiclass, or choose two with --classes"
            )
        counts = {word: count for word, count in counts.items() if word in commonest}
    if len(counts) < 2:
        found = f"only the value {shown(next(iter(counts)))}" if counts else "no value"
        raise UserError(
            f"column {request.target!r} has {found} in the rows that can be read. "
            "List its classes with --classes, or use --task regression"
        )
    return request.task or ("binary" if len(counts) == 2 else "multiclass"), list(counts)


def _without_strays(counts: dict[str, int]) -> dict[str, int]:
    """Among labels that are numbers, a few words are not classes."""
    counts = {w: n for w, n in counts.items() if not is_blank(w)}
    numbers = {word: count for word, count in counts.items() if take_apart(word)}
    strays = sum(counts.values()) - sum(numbers.values())
    return numbers if strays <= max(2, _STRAY * sum(counts.values())) else counts


def _is_quantity(counts: dict[str, int]) -> bool:
    keys = [word_key(word) for word in counts if take_apart(word)]
    whole = all(isinstance(key, float) and key.is_integer() for key in keys)
    repeated = len(keys) <= min(_MAX_INFERRED_CLASSES, sum(counts.values()) / 2)
    return len(keys) > 2 and not (whole and repeated)


def _files(request: Request) -> str:
    return str(request.files[0]) if len(request.files) == 1 else "these files"
