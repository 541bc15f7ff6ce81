"""The report of a fleet with times and a failing sensor opens with what to do."""

import re

import pytest
from click.testing import CliRunner

from driftbus_lab.cli import main
from tests.report.runs import rows_of

SCENARIO = """
format = 1
samples = 900
noise = 0.05
start = 2026-03-02T08:00:00Z
rate = 1
faults = [{ device = "van-2", column = "x2", kind = "stuck", start = 600 }]
target = { name = "fuel", task = "regression", offset = 3, scale = 40 }
concepts.A = { kind = "polynomial", terms = [[0.5, [2]], [0.5, [0, 1]]] }
schedule.devices = { van-1 = [[0, "A"]], van-2 = [[0, "A"]], van-3 = [[0, "A"]] }
"""


def lab(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vans")
    (folder / "vans.toml").write_text(SCENARIO)
    lab("export", folder / "vans.toml", "--out", folder / "export")
    logs = [
        log.rename(folder / f"{log.parent.name}.csv")
        for log in folder.glob("export/*/*/samples.csv")
    ]
    flags = "--target", "fuel", "--compare", "--history", "off", "--transport", "memory"
    return folder / "run", lab("replay", *sorted(logs), *flags, "--out", folder / "run")


def test_the_terminal_gets_a_summary_and_the_tables_get_times(replayed):
    folder, said = replayed
    assert "van-2: x2 is stuck at one value. Since 2026-03-02 08:10" in said
    assert "joined" not in said and "What sharing adds" in said
    device, since, until, *_ = rows_of(folder / "tables/findings.csv")[1]
    assert (device, since[:16], until) == ("van-2", "2026-03-02 08:10", "still open")
    header, first, *_, last = rows_of(folder / "predictions.csv")
    assert header[-3:] == ["time", "lower", "upper"] and float(first[-3]) == 1772438400
    assert float(last[-2]) < float(last[3]) < float(last[-1])


async def test_the_first_screen_and_a_findings_own_address_on_a_dark_phone(replayed, page):
    await page.goto((replayed[0] / "report.html").as_uri())
    worth = await page.inner_text("#worth")
    assert worth.startswith("Driftbus ") and re.search(
        r"Against the best rival \(.*\), it errs", worth
    )
    box = await page.locator("#attention").bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]

    await page.set_viewport_size({"width": 390, "height": 800})
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390
    for plot in await page.locator("figure img").all():
        assert (await plot.bounding_box())["width"] < 390
    assert await page.locator("#devices .hint").is_visible()
    await page.check("#plot-error input")
    assert (await page.locator("#plot-error img").bounding_box())["width"] > 900
    await page.locator("#attention a").first.press("Enter")
    await page.reload()
    assert re.search(r"#finding-\d+$", page.url) and not await page.is_visible("#worth")
    assert await page.inner_text(".evidence:target h3") == "x2 is stuck at one value"
    for part in ("path.read", "path.expected", "path.onset"):
        assert await page.locator(f".evidence:target .main {part}").count() == 1
    titles = await page.locator(".evidence:target .other .key").all_inner_texts()
    assert sorted(titles) == ["fuel", "x1"]
    assert "stuck" in await page.locator(".device:visible span.bad").inner_text()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390
    assert (
        await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 15, 17)"
    )
