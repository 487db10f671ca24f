"""Two jobs side by side."""

import re

import pytest
from playwright.sync_api import expect

from support.page import SMALL, button
from support.sampled import layers


def cells(page, label):
    return page.get_by_role("row").filter(has_text=re.compile(f"^{label}")).get_by_role("cell")


def ratio_in(page, label):
    return float(cells(page, label).last.inner_text().removesuffix("×"))  # noqa: RUF001


def test_two_jobs_are_compared_and_the_one_without_a_profile_gets_it(page, server):
    model = {"model": ("net.onnx", layers().SerializeToString())}
    options = {"files": model, "dim": "N=64", "target": "x86-64-v3"}
    first = server.finished(server.submit(**options, verify=True, profile=True))
    second = server.submit(**options, precision="i16")
    page.goto(f"{server.url}/#/jobs/{second}")
    button(page, "Compare").click()
    page.get_by_role("dialog").locator(".job-row").first.click()
    expect(page.get_by_text("B has no profile")).to_be_visible()
    button(page, "Verify and profile B").click()
    expect(cells(page, "second")).to_have_count(4)
    page.reload()

    expect(page.locator("mark")).to_have_text(["precision", "f32", "i16"])
    expect(cells(page, "dim")).to_have_text(["dim", "N=64", "N=64"])
    jobs = first, server.job(page.url.rpartition("/")[2])
    for label, figure in {
        "Size of the library": lambda job: job["artifacts"]["so"]["size"],
        "Error of y": lambda job: job["reports"]["verify"]["outputs"][0]["relative_error"],
        "Time of a run": lambda job: job["reports"]["profile"]["seconds"],
        "third": lambda job: sum(
            each["seconds"]
            for each in job["reports"]["profile"]["kernels"]
            if each["nodes"][0] == "third"
        ),
    }.items():
        assert ratio_in(page, label) == pytest.approx(figure(jobs[1]) / figure(first), rel=0.006)
    page.get_by_role("link", name="Swap").click()
    expect(page.locator("mark")).to_have_text(["precision", "i16", "f32"])


def test_nodes_that_one_job_fuses_share_a_row_and_no_time_is_lost(page):
    def profile(*kernels):
        return {"kernels": [{"nodes": list(nodes), "seconds": time} for nodes, time in kernels]}

    # `e` also has a kernel of its own in both, so it stays apart from `d`, which packs for it.
    chained = profile(("abc", 10), ("de", 2), ("e", 5), ("f", 3))
    apart = profile(("a", 7), ("bc", 8), ("de", 2), ("e", 4), ("e", 2))
    rows = page.evaluate(
        "async (it) => (await import('./ui/js/compare/node-times.js')).timesByNode(it)",
        [chained, apart],
    )
    assert [("".join(row["nodes"]), *row["seconds"]) for row in rows] == [
        ("abc", 10, 15),
        ("f", 3, None),
        ("e", 5, 6),
        ("de", 2, 2),
    ]


def test_unlike_inputs_a_failure_and_a_missing_job_are_named(page, server):
    small, large = (server.submit(SMALL, profile=True, dim=f"n={n}") for n in (2, 9))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}/#/compare/{small}/{large}")
    expect(page.locator(".notice")).to_contain_text(re.compile(r"same inputs.*\[2, 4].*\[9, 4]"))
    assert page.locator("main").evaluate("it => it.scrollWidth") <= 360
    page.goto(f"{server.url}/#/compare/{small}/{server.submit(SMALL.replace('Neg', 'Not'))}")
    expect(cells(page, "Failure").nth(2)).to_contain_text("of Not cannot be f32")
    expect(page.get_by_role("button", name="Verify and profile")).to_have_count(0)
    page.goto(f"{server.url}/#/compare/{small}/{'0' * 32}")
    expect(page.get_by_role("alert")).to_contain_text("Could not compare")
