"""The manual's links, and its page on `fleet.toml`, stay in step with the product."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from driftbus_coordinator.config import FleetConfig

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_key_of_fleet_toml_is_on_the_configuration_page():
    text = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    for name, field in FleetConfig.model_fields.items():
        table = field.annotation
        is_table = isinstance(table, type) and issubclass(table, BaseModel)
        for key in table.model_fields if is_table else [name]:
            assert re.search(rf"[`\[.]{key}[`\]]", text), f"{name}.{key}"
