"""What either benchmark leaves behind: the lab's report page, `summary.json`, terminal tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from driftbus_lab.report.page import Section, write_page
from driftbus_lab.report.table import Table
from driftbus_lab.run_folder.claim import release
from driftbus_lab.run_folder.stored import write_json
from driftbus_lab.shift.stages import Timing

_OWN_FILES = ("plots/figure-*.png", "tables/figure-*.csv", "tables/table-*.csv")


@dataclass(frozen=True)
class Outcome:
    """`results` are the numbers behind the `sections`, for programs."""

    benchmark: str
    title: str
    facts: Mapping[str, str]
    sections: Sequence[Section]
    config: Mapping[str, Any]
    results: Mapping[str, Any]
    timings: Sequence[Timing]

    def publish(self, folder: Path) -> None:
        """Fill the folder that `claim_folder` gave, and print the tables."""
        wall = sum(timing.wall_seconds for timing in self.timings)
        cpu = sum(timing.cpu_seconds for timing in self.timings)
        facts = {**self.facts, "Time": f"{wall:,.0f} s ({cpu:,.0f} s of CPU)"}
        summary = {
            "benchmark": self.benchmark,
            **self.results,
            "timings": [timing._asdict() for timing in self.timings],
            "config": self.config,
        }
        try:
            for pattern in ("summary.json", *_OWN_FILES):  # an earlier run may have had more
                for path in folder.glob(pattern):
                    path.unlink()
            write_json(folder / "summary.json", summary)
            write_page(folder, self.sections, self.config, title=self.title, facts=facts)
        finally:
            release(folder)

        for part in (part for section in self.sections for part in section.parts):
            if isinstance(part, Table):
                click.echo(part.text())
        click.echo(f"Report: {folder / 'report.html'}")
