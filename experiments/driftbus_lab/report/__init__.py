"""`report.html`, with its plots and tables as files of their own."""

import html
import json
from pathlib import Path

from driftbus_lab.run_folder.run import Run


def write_report(folder: Path, run: Run) -> None:
    summary = html.escape(json.dumps(run.summary, indent=2))
    page = f"<!doctype html><title>{html.escape(run.title)}</title><pre>{summary}</pre>"
    (folder / "report.html").write_text(page, encoding="utf-8")
