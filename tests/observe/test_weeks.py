"""Is it working? In `status` and on the page."""

from playwright.async_api import expect

from driftbus_coordinator.core.effects import DAY
from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_coordinator.observe import status
from driftbus_coordinator.operations import verdict
from driftbus_shared import messages as m
from tests.observe.kit import Clock, Script, new_service, site
from tests.observe.test_status import table


def two_weeks(clock=None):
    service = new_service(clock=clock or Clock(100.5 * DAY))
    script = Script(service)
    script.hello("a", "b")
    for name, now in (("a", 0.02), ("b", 0.14)):
        periods = [m.Period(3000, 0.1, 0.2, 8 * DAY), m.Period(3000, now, 0.14, 0)]
        script.send(name, m.Errors, scored=0, periods=periods)
    return service, script


def test_status_compares_the_weeks_of_the_fleet_and_of_each_device():
    lines = table(two_weeks()[0])
    assert lines[4:6] == [
        "Working? This week is better than the last: wrong 8.0% of the time, against 10.0%.",
        "That is better than repeating the last label, which is wrong 14.0% of the time.",
    ]
    assert "better better" in lines[-2] and "worse same" in lines[-1]


def test_findings_are_counted_by_their_standing_verdicts():
    service, script = two_weeks(clock := Clock(100.5 * DAY))
    script.shows("a", ("stuck", "a"), ("stuck", "b"), ("stuck", "y"))
    clock.now += 600
    service.tick()
    first, second, third = map(int, service.coordinator.core.fleet.records(OPEN_FINDINGS))
    verdict.run(service, first, "normal", None, undo=False)
    clock.now += 8 * DAY
    service.tick()
    verdict.run(service, second, "fault", None, undo=False)
    verdict.run(service, third, "normal", None, undo=False)
    assert "Judged false: 2 of 3 findings with a verdict, and 1 of 2 this week." in table(service)
    verdict.run(service, third, None, None, undo=True)
    a, b = (device["working"]["findings"] for device in status.describe(service)["devices"])
    assert a == {"judged": 2, "false": 1, "judged_this_week": 1, "false_this_week": 0}
    assert not any(b.values())


async def test_the_page_says_so_too(page):
    async with site(two_weeks()[0]) as web:
        await page.goto(web.url)
        await expect(page.locator("#working")).to_contain_text("This week is better than the last")
        await page.locator("#devices").get_by_role("link", name="b", exact=True).click()
        await expect(page.locator("#working")).to_contain_text("This week is worse than the last")
