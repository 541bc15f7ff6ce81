"""A fleet without a target, in real processes: from `init` to an alert, `status` and the page."""

import asyncio
import json
import re

from playwright.async_api import expect

from tests.alerts.kit import Receiver
from tests.deploy.servers import edge_agent
from tests.device.kit import append, samples
from tests.processes import wait_until


async def visible_text(page):
    return " ".join(await page.locator("main > :not(form):visible").all_inner_texts())


async def test_from_init_to_a_webhook(server, page):
    receiver = Receiver().start()
    text = re.sub(r"(?m)^(target|task|classes) = .*\n", "", server.config.read_text())
    server.config.write_text(f'{text}\n[alerts]\nwebhook = "{receiver.url}"\n')
    try:
        serve = server.processes.serve(server.config)
        serve.wait_for("monitoring only")
        config = server.device("pump")
        readings = config.with_name("samples.csv")
        readings.write_text("x1,x2\n" + "".join(f"{a},{b}\n" for a, b, _ in samples(600)))
        assert "has the columns to monitor" in edge_agent("doctor", "--config", config).output
        agent = server.processes.agent(config)
        append(readings, "".join(f",{b}\n" for _, b, _ in samples(400, seed=1)))
        (alert, *_) = await asyncio.to_thread(wait_until, lambda: receiver.bodies, "the webhook")
    finally:
        receiver.stop()
    assert (alert["device"], alert["kind"], alert["column"]) == ("pump", "missing", "x1")

    text = server.run("status").output
    assert "1 monitoring" in text and not re.search("(?i)cluster|loss|adapting", text)
    status = json.loads(server.run("status", "--json").output)
    assert (status["target"], status["clusters"], status["states"]["adapting"]) == (None, [], 0)
    for command in ("export 1", "rollback 1 0", "name 1 summer", "history"):
        assert "it only monitors" in server.run(*command.split(), code=2).output

    await page.goto(serve.wait_for(r"http://127\.0\.0\.1:\d+/")[0])
    await expect(page.locator("#devices")).to_contain_text("monitoring")
    assert not re.search("(?i)cluster|error|adapting", await visible_text(page))
    await page.locator("#devices").get_by_text("pump").click()
    await expect(page.locator("#sensors")).to_contain_text("x1")
    await expect(page.locator("#attention")).to_contain_text("x1 gives no readings")
    assert not re.search("(?i)cluster|error|predict", await visible_text(page))
    assert (agent.stop(), serve.stop()) == (0, 0)
    assert "Traceback" not in agent.log + serve.log
