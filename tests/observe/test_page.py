"""The page in a real browser."""

import asyncio
import os
import re
import signal

import aiohttp
import pytest
from aiohttp import web as http
from playwright.async_api import expect

from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.core.records import ENROLMENTS
from driftbus_coordinator.observe.web import LabRun, serving
from driftbus_shared import messages as m
from driftbus_shared.palette import colour, luminance
from tests.health.test_notes import odd
from tests.observe.kit import MARKUP, Clock, Devices, Script, new_service, on_air, site

ROW_COLOURS = """([share]) => {
    const grid = document.getElementById("grid");
    const y = Math.round(share * (grid.height - 27));
    const pixels = grid.getContext("2d").getImageData(0, y, grid.width, 1).data;
    const hex = (at) => pixels[at].toString(16).padStart(2, "0").toUpperCase();
    return Array.from({length: grid.width}, (_, x) => `#${hex(4*x)}${hex(4*x+1)}${hex(4*x+2)}`);
}"""

expect.set_options(timeout=30_000)


def row(page, name):
    return page.locator("#devices tbody tr", has=page.get_by_text(name, exact=True))


async def test_a_device_changes_cluster_during_a_live_run(page, broker):
    service, devices = new_service(broker.url), Devices(broker.url, "a", "b")
    state = service.coordinator.core.fleet.state
    async with site(service) as web, on_air(service):
        await page.goto(web.url)
        await expect(page.locator("#no-devices")).to_contain_text("No device has connected")
        async with devices.running():
            old = await devices.share_a_cluster(state)
            await expect(row(page, "b").locator(".chip")).to_have_text(str(old))
            await page.get_by_text("Figures: clusters").click()
            await expect(page.locator("#curves")).to_be_visible()

            devices.flipped.add("b")
            await devices.learn_until(lambda: state.devices["b"].cluster not in (None, old))
            new = state.devices["b"].cluster
            await expect(row(page, "b").locator(".chip")).to_have_text(str(new))
            await expect(row(page, "a").locator(".chip")).to_have_text(str(old))
            upper, lower = [await page.evaluate(ROW_COLOURS, [share]) for share in (0.4, 0.9)]
            assert colour(old) in upper and colour(old) in lower
            assert lower[::-1].index(colour(new)) < lower[::-1].index(colour(old))
            assert upper[len(lower) - 1 - lower[::-1].index(colour(new))] == colour(old)

            await row(page, "b").get_by_role("link").click()
            await expect(page.locator("#verdict")).to_have_text("b")
            await expect(page.locator("#moves")).to_contain_text(f"b left cluster {old}, because")
            await expect(page.locator("#moves")).to_contain_text("mddm-g: memory")
        await expect(page.locator("#attention")).to_contain_text("the device is offline")


async def test_text_stays_text_and_the_page_says_what_it_has_lost(page):
    service = new_service()
    script = Script(service)
    async with site(service) as web:
        script.hello("a")
        script.drift("a", MARKUP, {"<b>bold</b>": 1})
        await page.goto(web.url)
        await expect(page.locator("#moves")).to_contain_text(f"{MARKUP}: <b>bold</b> 1")
        assert await page.locator("img").count() == 0
        await expect(page.locator("#banner")).to_contain_text("cannot hear the devices")
    await expect(page.locator("#banner")).to_contain_text("Lost the coordinator")
    await expect(row(page, "a")).to_be_visible()

    script.found("a")
    async with site(service, port=int(web.url.split(":")[2].strip("/"))):
        await expect(row(page, "a").locator(".chip")).to_have_text("1")
        await expect(page.locator("#banner")).not_to_contain_text("Lost")


async def test_finding_a_device_in_a_large_fleet(page):
    service = new_service()
    script, names = Script(service), page.locator("#devices tbody a")
    async with site(service) as web:
        script.hello(*(f"pump-{n}" for n in range(1, 521)))
        script.found("pump-20")
        script.send("pump-510", m.Heartbeat, loss=0.4, rejected=12, rows=900)
        script.send("pump-7", m.Heartbeat, loss=0.9, rows=16)
        script.send("pump-8", m.Heartbeat, loss=0.1, rows=900)
        await page.goto(web.url)
        await expect(page.locator("#range")).to_have_text("Devices 1 to 500 of 520")
        await page.locator("#grid").click(position={"x": 300, "y": 8})
        await expect(page.locator("#verdict")).to_have_text("pump-20")
        await page.go_back()
        await page.locator("#next").click()
        await expect(names.first).to_have_text("pump-501")
        await page.get_by_role("button", name="Error").click()
        await expect(names.first).to_have_text("pump-510")
        await expect(row(page, "pump-510")).to_contain_text("40.0%")
        await page.get_by_role("button", name="Error").click()
        await expect(names.first).to_have_text("pump-8")
        await page.get_by_label("Find a device").fill("P-52 ")
        await expect(names).to_have_text(["pump-520", "pump-52"])
        await expect(page.locator("#no-moves")).to_be_visible()
        await page.get_by_label("Find a device").fill("")
        await page.get_by_text("Figures: clusters").click()
        await page.locator("#clusters button").click()
        await expect(names).to_have_text(["pump-20"])


LONG = "north-yard-refrigerated-trailer-004711"


def troubled(service):
    script = Script(service)
    script.hello("pump-1", "pump-2", LONG)
    script.found("pump-1")
    script.join(LONG, 1)
    script.send(LONG, m.Heartbeat, cluster=1, version=0, loss=0.25, rows=123_456, rejected=1234)
    script.shows(LONG, ("stuck", "a"))
    service.coordinator.core.findings.flush()
    service.flush()
    return script


async def test_it_opens_with_who_needs_attention_and_a_shared_link_shows_the_same_view(page):
    service = new_service()
    async with site(service) as web:
        troubled(service)
        await page.goto(web.url)
        await expect(page.locator("#verdict")).to_have_text("1 of 3 devices needs attention")
        await expect(page.locator("#attention")).to_contain_text(
            f"{LONG}: a is stuck at one value, since"
        )
        await expect(page.locator("#attention")).to_contain_text("Check the a sensor")

        await page.get_by_label("Find a device").fill("pump")
        await page.get_by_role("button", name="Device").click()
        await page.get_by_role("button", name="Device").click()
        await page.get_by_label("Time shown").select_option("3600")
        await page.reload()
        await expect(page.locator("#devices tbody a")).to_have_text(["pump-2", "pump-1"])
        await expect(page.get_by_label("Find a device")).to_have_value("pump")
        await expect(page.get_by_label("Time shown")).to_have_value("3600")

        await page.goto(f"{web.url}#")
        await page.locator("#attention a").first.focus()
        await page.keyboard.press("Enter")
        await expect(page.locator("#verdict")).to_be_focused()
        await page.reload()
        await expect(page.locator("#verdict")).to_have_text(LONG)
        await expect(page.locator("#summary")).to_contain_text("wrong 25.0% of the time")
        await expect(page.locator("#sensors tr")).to_have_text(
            ["astuck", "bas expected", "yas expected"]
        )


async def test_a_phone_in_dark_mode_shows_every_figure(page):
    service = new_service()
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.emulate_media(color_scheme="dark")
    async with site(service) as web:
        troubled(service)
        for address in (f"#device={LONG}", "#figures=1"):
            await page.goto(web.url + address)
            await expect(
                page.locator("main.device" if "=n" in address else "main.fleet")
            ).to_be_visible()
            assert await page.evaluate("document.documentElement.scrollWidth") <= 390
        await expect(row(page, LONG)).to_contain_text("123,456")
        for cell in await row(page, LONG).locator("td").all():
            box = await cell.bounding_box()
            assert box["width"] > 0 and box["x"] + box["width"] <= 390
        await page.locator("#devices").scroll_into_view_if_needed()
        await expect(page.get_by_label("Find a device")).to_be_in_viewport()
        style = "getComputedStyle(document.body)"
        colours = await page.evaluate(f"[{style}.backgroundColor, {style}.color]")
        assert colours == ["rgb(14, 15, 17)", "rgb(230, 233, 237)"]


@pytest.mark.parametrize("frozen", [False, True], ids=["stopped", "frozen"])
async def test_in_a_broker_outage_all_devices_are_unknown_alike(page, mosquitto, frozen):
    service, devices = new_service(mosquitto.url), Devices(mosquitto.url, "a", "b", "c")
    async with site(service) as web, on_air(service), devices.running():
        await page.goto(web.url)
        await expect(page.locator("#devices .state")).to_have_text(["adapting"] * 3)
        os.kill(mosquitto.pid, signal.SIGSTOP) if frozen else await asyncio.to_thread(
            mosquitto.stop
        )
        await expect(page.locator("#devices .state")).to_have_text(["unknown"] * 3)
        await expect(page.locator("#verdict")).to_contain_text("The broker is lost")
        await expect(page.locator("#pulse")).to_have_text("No broker")
        os.kill(mosquitto.pid, signal.SIGCONT) if frozen else await asyncio.to_thread(
            mosquitto.start
        )
        await expect(page.locator("#verdict")).to_have_text(re.compile("^Nothing "))
        await expect(page.locator("#outage-legend")).to_be_visible()


async def test_notes_and_unjudged_columns_show_on_the_devices_view_only(page):
    service = new_service()
    script = Script(service)
    async with site(service) as web:
        script.hello("d")
        script.send("d", m.Health, notes=[odd("new", value=MARKUP)], unjudged={"b": "constant"})
        await page.goto(web.url)
        await expect(page.locator("#verdict")).to_contain_text("1 device cannot be fully judged")
        await expect(page.locator("#attention li")).to_have_count(0)
        await row(page, "d").get_by_text("d", exact=True).click()
        await expect(page.locator("#notes li")).to_contain_text("a had the new value '<img src=x")
        await expect(page.locator("#sensors td:nth-child(2)")).to_have_text(
            ["as expected", "not judged yet: no change in value so far", "too few labels"]
        )


async def test_a_move_that_is_reported_late_is_drawn_where_it_happened(page):
    service = new_service(clock=(clock := Clock(1_767_261_900.0)))
    script = Script(service)
    async with site(service) as web:
        script.hello("a")
        script.found("a")
        clock.now += 3000
        script.drift("a", ago=2000)
        await page.goto(web.url)
        moment = await page.evaluate("new Date(1767262900e3).toTimeString().slice(0, 8)")
        moved = re.compile(rf"{moment} [A-Z]{{3}}\S*a left cluster 1")
        await expect(page.locator("#moves tr").nth(1)).to_contain_text(moved)
        pixels = await page.evaluate(ROW_COLOURS, [0.7])
        assert 0.25 < pixels.count(colour(1)) / len(pixels) < 0.35


async def test_a_device_that_dies_while_the_coordinator_is_down(page):
    start = 1_767_261_900.0
    script = Script(service := new_service(clock=(clock := Clock(start))))
    async with site(service):
        script.hello("dies", "lives"), script.found("dies"), script.join("lives", 1)
        for clock.now, loss in ((start + 600, 0.3), (start + 1200, 0.2)):
            script.send("dies", m.Heartbeat, cluster=1, version=0, loss=loss, rows=900)
    service.flush()

    clock.now += 3 * 3600
    script.follow(service := new_service(store=service.coordinator.store, clock=clock))
    async with site(service) as web:
        script.send("lives", m.Heartbeat, cluster=1, version=0)
        service.tick()
        await page.goto(web.url)
        await expect(row(page, "dies")).to_contain_text("unknown")
        await expect(row(page, "dies")).to_contain_text("3 h ago")
        await expect(page.locator("#attention li")).to_have_count(0)
        clock.now += 2200
        script.send("lives", m.Heartbeat, cluster=1, version=0)
        service.tick()
        await expect(page.locator("#verdict")).to_have_text("1 of 2 devices needs attention")
    service.flush()

    async with site(new_service(store=service.coordinator.store, clock=clock)) as web:
        view = await web.view(device="dies")
        assert view["devices"][0]["absences"] == [[start + 1200, None]]
        assert view["downtimes"] == [[start + 1200, start + 12_000]]
        port = int(page.url.split(":")[2].strip("/"))
    async with site(new_service(store=service.coordinator.store, clock=clock), port=port):
        await page.reload()
        last = await page.evaluate(f"new Date({start + 1200}e3).toTimeString().slice(0, 8)")
        await expect(page.locator("#attention")).to_contain_text(re.compile(f"since .*{last} "))
        await expect(page.locator("#rest")).to_contain_text("No coordinator ran from")
        await expect(page.locator("#outage-legend")).to_have_text("no coordinator")
        await row(page, "dies").get_by_role("link").click()
        await expect(page.locator("#errors")).to_be_visible()


async def test_a_device_that_was_enrolled_and_never_seen_has_its_advice(page):
    service = new_service()
    service.coordinator.core.fleet.put(ENROLMENTS, "new", {"state": "enrolled", "time": 1e9})
    async with site(service) as web:
        await page.goto(web.url)
        await page.get_by_text("Worth knowing").click()
        await page.get_by_role("link", name="new").click()
        await expect(page.locator("#attention")).to_contain_text("Install its bundle")
        await expect(page.locator("#summary")).to_be_empty()
        await page.goto(f"{web.url}#device=other")
        await expect(page.locator("#summary")).to_contain_text("knows no device of this name")


@pytest.mark.parametrize("devices", [1, 60])
async def test_a_drift_mark_stands_out_in_dark_mode(page, devices):
    script = Script(service := new_service(clock=(clock := Clock(1_767_261_900.0))))
    await page.emulate_media(color_scheme="dark")
    async with site(service) as web:
        script.hello(*(f"d{n}" for n in range(devices)))
        clock.now += 100
        for n in range(devices):
            script.drift(f"d{n}")
        clock.now += 100
        await page.goto(web.url)
        await expect(page.locator("#grid")).to_be_visible()
        pixels = await page.evaluate(ROW_COLOURS, [0.2])
    ground = max(set(pixels), key=pixels.count)
    assert (max(map(luminance, pixels)) + 0.05) / (luminance(ground) + 0.05) > 4.5


async def test_behind_a_proxy_under_a_path_prefix(page):
    service = new_service()
    async with site(service) as web, aiohttp.ClientSession() as session:
        troubled(service)

        async def forward(request):
            async with session.get(
                web.url + request.match_info["rest"], params=request.query
            ) as got:
                kept = {
                    key: got.headers[key] for key in ("Content-Type", "Content-Security-Policy")
                }
                return http.Response(body=await got.read(), status=got.status, headers=kept)

        app = http.Application()
        app.router.add_get("/ops/fleet/{rest:.*}", forward)
        await (runner := http.AppRunner(app)).setup()
        await http.TCPSite(runner, "127.0.0.1", 0).start()
        await page.goto(f"http://127.0.0.1:{runner.addresses[0][1]}/ops/fleet/")
        await page.locator("#attention a").first.click()
        await expect(page.locator("#sensors")).to_contain_text("stuck")
        assert "/ops/fleet/#device=" in page.url
        await runner.cleanup()


async def test_a_cut_network_is_not_the_end_of_a_run(page):
    run = LabRun(rate=10, report="/runs/demo/report.html")
    async with serving(new_service(), WebSettings(port=0), run) as url:
        await page.goto(url)
        await expect(page.locator("#verdict")).to_have_text("No device has connected yet")
        await page.context.set_offline(True)
        await expect(page.locator("#pulse")).to_have_text("Reconnecting")
        await page.context.set_offline(False)
        run.ended = True
        await expect(page.locator("#banner")).to_contain_text(
            "Its report is /runs/demo/report.html"
        )
    await asyncio.sleep(1.5)
    await expect(page.locator("#pulse")).to_have_text("Ended")
