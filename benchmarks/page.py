"""Times the web page on one model, in Chromium, against a server of its own on loopback.

python benchmarks/page.py MODEL
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.server import Server

# Scrolls 300 pixels a frame through the middle of a text, and gives each frame's milliseconds.
_SCROLL = """async lines => {
    const frame = () => new Promise(requestAnimationFrame);
    lines.scrollTop = lines.scrollHeight / 2;
    const times = [await frame()];
    while (times.length <= 300) {
        lines.scrollTop += 300;
        times.push(await frame());
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""


def measure(page, server, model):
    page.goto(server.url)
    page.locator("#model").set_input_files(model)
    page.locator(".title-bar").wait_for()
    shown = time.time()
    job = server.job(page.url.split("/")[-1])
    if job["status"] != "succeeded":
        sys.exit(f"the model did not compile: {job['diagnostics']}")
    page.get_by_role("tab", name="Graph").click()
    for part in (".node", ".line"):
        page.locator(part).first.wait_for()
    drawn = time.time()
    ended = datetime.fromisoformat(job["finished"]).timestamp()
    print(f"after the job's end: result {shown - ended:.2f} s, graph {drawn - ended:.2f} s")

    page.get_by_label("Stage", exact=True).select_option("loops")
    frames = sorted(page.get_by_label("The loops text").evaluate(_SCROLL))
    length = page.locator(".count[role=status]").inner_text()
    median, slow = statistics.median(frames), frames[len(frames) * 95 // 100]
    print(f"scrolling {length}: {median:.0f} ms a frame, {slow:.0f} ms at the 95th percentile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder) / "data") as server,
        sync_playwright() as playwright,
    ):
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(600_000)
        measure(page, server, arguments.model)
        browser.close()


if __name__ == "__main__":
    main()
