"""Text in CSV files, written so that a spreadsheet does not run it as a formula.

Quoting does not help: a spreadsheet runs any cell that starts with `=`, `+`, `-` or `@`. Such a
cell gets a leading apostrophe, which `restore` takes off again. Numbers are left alone.
"""

import re

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_INERT = re.compile(r"[+-]|[+-](?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_WORD = re.compile(r"[+\-@][\w .-]*")


def as_text(text: str) -> str:
    """For tables that people read: whatever could be taken for a formula is marked as text."""
    return f"'{text}" if _FORMULA.match(text) and not _INERT.fullmatch(text) else text


def as_spelt(text: str) -> str:
    """For prediction logs, whose classes and devices programs compare with their own.

    A signed word such as `+ve` stays as it is, since it can call nothing.
    """
    return text if _WORD.fullmatch(text) else as_text(text)


def restore(cell: str) -> str:
    """The text that `as_text` or `as_spelt` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
