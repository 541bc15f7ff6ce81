"""Findings on the page, in a real browser: their order, their addresses and their handling."""

import re
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from driftbus_coordinator.alerts.service import AlertService
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_coordinator.operations import acknowledge, mute, name, verdict
from driftbus_shared import messages as m
from driftbus_shared.finding_events import finding_url
from driftbus_shared.findings import Curve
from tests.observe.kit import MARKUP, Script, new_service, on_air, site
from tests.observe.test_page import row

ANY = {"device": None, "kind": None, "column": None}
HIGHER = ("deviates", "a", "higher")
EVIDENCE = {
    "curve": Curve(first=10, last=90, values=(0.1, -0.2, 0.3, 0.0, 2.0, 3.1, 2.9, 3.0)),
    "pattern": {"a": (3.0, 0.1), "b": (-0.6, 0.0)},
}
RED_COLUMNS = """() => {
    const canvas = document.getElementById("deviation"), columns = [];
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    for (let at = 0; at < data.length; at += 4)
        if (data[at] === 0xb3 && data[at + 1] === 0x26) columns.push((at / 4) % canvas.width);
    return [Math.min(...columns) / canvas.width, Math.max(...columns) / canvas.width];
}"""


@pytest_asyncio.fixture(loop_scope="module")
async def fleet(broker):
    """Five pumps in one cluster."""
    script = Script(service := new_service(broker.url))
    alerts, core = AlertService(service, AlertSettings()), service.coordinator.core

    def opens(device, symptom, **fields):
        script.shows(device, symptom, **fields)
        core.findings.flush()
        service.flush()
        return max(map(int, core.fleet.records(OPEN_FINDINGS)))

    def operate(operation, *arguments, **options):
        operation.run(service, *arguments, **options)
        service.flush()

    async with site(service) as web, on_air(service):
        script.hello(*(pumps := [f"pump-{n}" for n in range(1, 6)]))
        script.found(pumps[0])
        for pump in pumps:
            script.join(pump, 1), script.shows(pump)
        yield SimpleNamespace(
            url=web.url, script=script, opens=opens, operate=operate, check=alerts.check
        )


async def test_the_first_screen_has_the_worst_first_and_leads_to_the_evidence(page, fleet):
    earlier = fleet.opens("pump-4", HIGHER, size=2, **EVIDENCE)
    fleet.script.shows("pump-4")
    fleet.opens("pump-2", ("deviates", "b", "lower"), size=1.5)
    fleet.opens("pump-5", ("stuck", "b"))
    number = fleet.opens("pump-3", HIGHER, size=4, **EVIDENCE)
    fleet.opens("pump-1", HIGHER, size=0.6)
    await page.goto(fleet.url)
    order = ["pump-5", "pump-3", "pump-2", "pump-1"]
    await expect(page.locator("#attention li a:first-child")).to_have_text(order)
    await expect(page.locator("#devices td.name")).to_have_text([*order, "pump-4"])
    await expect(page.locator("#closed summary")).to_contain_text("Closed lately (1)")
    assert (await row(page, "pump-3").locator(".trouble").bounding_box())["width"] > 500

    await page.get_by_role("link", name=f"Evidence: finding {number}").click()
    await expect(page.locator("#finding-title")).to_be_focused()
    assert page.url == finding_url(fleet.url, number)
    await page.reload()
    await expect(page.locator("#finding-title")).to_contain_text("pump-3: a has been higher")
    await expect(page.locator("#deviation-reading")).to_contain_text(
        "3.1 times its limit. Points beyond the limit: 0 of 3 before the onset, 4 of 4 after"
    )
    first, last = await page.evaluate(RED_COLUMNS)
    assert 0.5 < first < 0.65 and last > 0.9
    await expect(page.locator("#pattern tbody tr")).to_have_text(["a+30.1", "b\u22120.60"])
    await expect(page.locator("#peers")).to_contain_text("None of the 4 peers asked showed")
    await expect(page.locator("#commands")).to_contain_text(f"driftbus verdict {number} normal")
    await page.set_viewport_size({"width": 390, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390

    await page.locator("#alike").get_by_role("link", name=f"Finding {earlier}").click()
    await expect(page.locator("#finding-state")).to_contain_text(f"Closed · finding {earlier}")
    await expect(page.locator("#commands")).not_to_contain_text("acknowledge")


async def test_an_address_with_no_finding_says_so_until_there_is_one(page, fleet):
    await page.goto(f"{fleet.url}#finding={MARKUP}")
    await expect(page.locator("#finding-title")).to_contain_text("is not the number of a finding")
    assert await page.locator("img").count() == 0
    number = fleet.script.state.next_event
    await page.goto(finding_url(fleet.url, number))
    await expect(page.locator("#finding-title")).to_contain_text(f"There is no finding {number}")
    await expect(page.locator("#evidence")).to_be_hidden()
    assert fleet.opens("pump-1", ("input_stopped",)) == number
    await expect(page.locator("#deviation-reading")).to_contain_text("got no row")
    await expect(page.locator("#commands")).not_to_contain_text("replaced")


@pytest.mark.parametrize("how", ["acknowledged", "muted"])
async def test_what_is_handled_shows_so_everywhere_with_its_note_and_end(page, fleet, how):
    number = fleet.opens("pump-2", ("stuck", "a"))
    await page.add_init_script("""
        const fill = CanvasRenderingContext2D.prototype.fillText;
        CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
            (window.written ??= []).push(text);
            fill.call(this, text, ...rest);
        };""")
    await page.goto(finding_url(fleet.url, number))
    await expect(page.locator("#finding-state b")).to_have_text("Open")
    if how == "muted":
        fleet.operate(mute, number, ANY, 7200, MARKUP)
    else:
        fleet.operate(acknowledge, [number], MARKUP, False)
    end = r" until .*\d\d:\d\d:\d\d [A-Z]{3}\S*" * (how == "muted")
    said = re.compile(f"{how}{end}: {re.escape(MARKUP)}")
    await expect(page.locator("#finding-state")).to_contain_text(said)
    await expect(page.locator("#finding-state b")).to_have_text("Open, and handled")

    await page.get_by_role("link", name="pump-2").click()
    await expect(page.locator("#attention")).to_contain_text(said)
    await expect(page.locator("#sensors")).to_contain_text("stuck (handled)")
    await page.get_by_role("link", name="All devices").click()
    await expect(row(page, "pump-2")).to_contain_text(said)
    await expect(page.locator("#attention li")).to_have_count(0)
    await expect(page.locator("#handled")).to_contain_text(said)
    await expect(page.locator("#overview")).to_have_attribute("data-tone", "warn")
    written = await page.evaluate("window.written")
    assert "needs you" not in written and {"handled", "muted"} & set(written)
    assert await page.locator("img, .bad:visible").count() == 0


async def test_a_verdict_shows_on_its_finding_and_on_the_like_of_it(page, fleet):
    earlier = fleet.opens("pump-4", HIGHER, size=2, **EVIDENCE)
    number = fleet.opens("pump-3", HIGHER, size=2, **EVIDENCE)
    await page.goto(finding_url(fleet.url, number))
    await expect(page.locator("#alike")).to_contain_text("still open, with no verdict")
    fleet.operate(verdict, earlier, "fault", MARKUP, False)
    await expect(page.locator("#alike")).to_contain_text(f"judged a fault: {MARKUP}")
    fleet.operate(verdict, number, "replaced", "new probe", False)
    await expect(page.locator("#finding-state")).to_contain_text(re.compile("Closed.*: new probe"))
    await expect(page.locator("#commands")).to_contain_text(f"verdict {number} --undo")
    await page.get_by_role("link", name="All devices").click()
    await expect(row(page, "pump-4")).to_contain_text(f"judged a fault: {MARKUP}")
    await expect(page.locator("#closed")).to_contain_text("verdict: replaced")
    assert await page.locator("img").count() == 0


async def test_a_muted_fleet_does_not_look_well(page, fleet):
    fleet.operate(mute, None, ANY, 7200, "yard works")
    await page.goto(fleet.url)
    await expect(page.locator("#verdict")).to_have_text("All alerts are muted")
    await expect(page.locator("#mutes")).to_contain_text("everything on any device (yard works)")
    await expect(page.locator("#overview")).to_have_attribute("data-tone", "warn")
    fleet.opens("pump-2", ("stuck", "a"))
    service = fleet.script.service
    service.coordinator.core.disconnected(service.clock())
    await expect(page.locator("#verdict")).to_contain_text(
        "All alerts are muted, with 2 problems open. The broker is lost"
    )


async def test_what_has_no_number_is_acknowledged_until_it_is_over(page, fleet):
    fleet.script.found("pump-5")
    fleet.operate(name, 2, "worn bearing", alert=True)
    fleet.script.join("pump-4", 2), fleet.script.send("pump-4", m.Offline)
    await page.goto(f"{fleet.url}#device=pump-4")
    await expect(page.locator("li.open:visible code")).to_have_text(
        [f"driftbus acknowledge --device pump-4 --kind {kind}" for kind in ("entered", "offline")]
    )
    fleet.operate(acknowledge, [], "seen", False, device="pump-4")
    fleet.check()
    await expect(page.locator("#attention .said")).to_have_text(["acknowledged: seen"] * 2)
    fleet.script.hello("pump-4"), fleet.check(), fleet.script.send("pump-4", m.Offline)
    await expect(page.locator("#attention .open")).to_contain_text("offline")
    await expect(page.locator("#attention .handled")).to_contain_text("entered cluster 2")
