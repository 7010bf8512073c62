"""Plays the demo's first minute in a browser, and photographs it."""

import re
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.deployment import Deployment


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Deployment(scratch) as deployment, chromium() as browser:
        demo = deployment.spawn("demo", "--port", deployment.port)
        demo.wait_for_log("Ctrl-C")
        expect.set_options(timeout=30_000)
        page = browser.new_page(base_url=deployment.url, viewport={"width": 1360, "height": 860})
        page.goto(re.findall(r"http\S+/welcome/\S+", demo.log)[0])
        page.locator("form[action='/welcome/dismiss/'] button").click()

        def take(name: str) -> None:
            expect(page.locator("#connection")).to_have_text("Live")
            page.screenshot(path=folder / f"{name}.png")

        expect(page.locator("#alert-rows li").first).to_be_visible(timeout=90_000)
        take("overview")
        page.goto("/gates/")
        page.get_by_role("link", name="on order A7").click()
        page.get_by_role("radio", name="Edit and approve").check()
        page.fill("[name='arguments.amount']", "120")
        page.get_by_label("Reason").fill("The limit was lowered to 120 last month.")
        expect(page.locator("#changes")).to_contain_text("120")
        take("gate")
        with page.expect_navigation():
            page.get_by_role("button", name="Edit and approve").click()
        page.emulate_media(color_scheme="dark")
        page.goto("/runs/refund-A7/?step=2")
        expect(page.locator("#run-status")).not_to_contain_text("unning")
        take("run")
        demo.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
