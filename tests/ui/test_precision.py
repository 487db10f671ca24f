"""Samples, `precision=auto` and plans on the web page."""

import json
import re
import zipfile

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from support.page import (
    HEADER,
    SMALL,
    button,
    choose,
    download,
    drop,
    expect_status,
    is_firefox,
    job_of,
    node,
    open_tab,
    paste,
    start_new_job,
)
from support.sampled import WIDTH, layers, rows, weights

ONES = np.ones((2, 4), "f")


def save_samples(folder, samples):
    folder.mkdir(exist_ok=True)
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    return folder


def sent_file(page, server, role):
    (file,) = (each for each in server.job(job_of(page))["files"] if each["role"] == role)
    return server.http.get(file["url"])


def precision_of(page, name):
    return page.get_by_role("row").filter(has_text=name).locator(".chip")


@pytest.mark.firefox
def test_auto_is_plotted_and_coloured_and_a_node_is_pinned(page, server, tmp_path):
    choose(page, {"net.onnx": layers().SerializeToString()})
    open_tab(page, "Precision")
    button(page, "Choose precisions from samples").click()
    page.get_by_role("combobox", name="Target").select_option("x86-64-v3")
    page.get_by_label("Tolerance").fill("0.05")
    button(page, "Compile again").click()
    expect(page.get_by_role("alert")).to_contain_text("needs samples")
    drop(page, save_samples(tmp_path / "rows", rows(6)))
    expect(page.get_by_role("group", name="Samples")).to_contain_text("rows.zip")
    start_new_job(page, button(page, "Compile again"))
    expect(page.locator(".title-bar .facts")).to_contain_text("auto · within 0.05")
    expect(page.locator(".title-bar .facts")).not_to_contain_text("verify")

    report = server.job(job_of(page))["reports"]["precision"]
    points = page.locator(".plot .predicted")
    expect(points).to_have_count(len(report["curve"]))
    exact, fastest = points.first.bounding_box(), points.last.bounding_box()
    limit = page.locator(".plot .tolerance").bounding_box()
    assert exact["x"] < page.locator(".plot .measured").bounding_box()["x"] < limit["x"]
    assert fastest["x"] > exact["x"] and fastest["y"] <= exact["y"]
    plan = json.loads(download(page, "Download the plan", tmp_path).read_text())
    assert plan == report["plan"] and plan["nodes"]["second"] == "i8"

    button(page, "second").click()
    expect(page.locator(".node[data-precision=i8] .subtitle")).to_have_text(list(plan["nodes"]))
    start_new_job(page, button(page, "Pin to f32 and compile"))
    expect(node(page, "second")).to_have_attribute("data-precision", "f32")
    fill = "it => getComputedStyle(it).fill"
    fills = {node(page, n).locator("rect").evaluate(fill) for n in ("first", "bend", "second")}
    assert len(fills) == 3

    open_tab(page, "Precision")
    page.get_by_label("Pin second to f32").uncheck()
    page.get_by_label("Pin third to f32").check()
    start_new_job(page, button(page, "Compile with these pins"))
    expect(precision_of(page, "second")).to_have_text("i8")
    expect(precision_of(page, "third")).to_have_text("f32")
    assert sent_file(page, server, "plan").json() == {"nodes": {"third": "f32"}}

    points.nth(1).dispatch_event("click")
    aim = server.job(job_of(page))["reports"]["precision"]["curve"][1]["error"]
    assert aim < float(page.get_by_label("Tolerance").input_value()) < 2 * aim


def test_a_dropped_plan_colours_a_node_in_a_function_and_keeps_its_other_keys(page, server):
    text = f"""{HEADER}g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        [call] t = mine.Layer(x, u)  [last] y = MatMul(t, v) }}
    <domain: "mine", opset_import: ["" : 21]> Layer (a, w) => (b) {{
        [product] b = MatMul(a, w) }}"""
    model = onnx.parser.parse_model(text)
    for name, array in weights("u", "v").items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    plan = {"tolerance": 0.02, "nodes": {"call/Layer/product": "i16", "last": "i16"}}
    reports = json.dumps({"precision": {"plan": plan}}).encode("utf-8-sig")
    choose(page, {"n.onnx": model.SerializeToString(), "r.json": reports, "config.json": b"{}"})
    expect(page.locator(".title-bar .facts")).to_contain_text("plan")
    open_tab(page, "Precision")
    button(page, "call/Layer/product").click()
    expect(node(page, "product")).to_have_attribute("data-precision", "i16")
    start_new_job(page, button(page, "Pin to f32 and compile"))
    expect_status(page, "succeeded")
    plan["nodes"]["call/Layer/product"] = "f32"
    assert sent_file(page, server, "plan").json() == plan

    choose(page, {"my plan.json": b'{"nodes": {"last": "i16",}}'})
    expect(page.locator(".problem")).to_contain_text("the plan cannot be read")
    button(page, "Sizes and target").click()
    button(page, "Remove the plan").click()
    page.get_by_role("combobox", name="Precision").select_option("i16")
    start_new_job(page, button(page, "Compile again"))
    expect(button(page, "n-i16.so")).to_be_visible()


def test_the_search_is_a_step_that_says_what_it_does(page, server):
    job = server.finished(server.submit(SMALL, emit="tensor"))
    job |= {"status": "running", "stage": "precision: measuring each node, 30%"}
    job["options"]["precision"] = "auto"
    page.route(f"**/{job['id']}", lambda route: route.fulfill(json=job), times=1)
    page.route(f"**/{job['id']}/events", lambda it: it.fulfill(body=f"data: {json.dumps(job)}\n\n"))
    page.goto(f"{server.url}/#/jobs/{job['id']}")
    expect(page.locator(".steps .done")).to_have_text(["imported", "inferred", "tensor"])
    expect(page.locator(".steps [aria-current]")).to_have_text("precision")
    expect(page.get_by_role("status")).to_contain_text("measuring each node, 30%")


def loose_files(folder):
    return sorted(save_samples(folder, [{"x": ONES * n} for n in range(3)]).iterdir())


def whole_folder(folder):
    loose_files(folder)
    (folder / "salaries.csv").write_text("ann,1")
    return [folder]


def one_zip(folder):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w") as archive:
        for file in loose_files(folder):
            archive.write(file, file.name)
    return [path]


def data_sets(folder):
    for number in range(3):
        (data_set := folder / f"test_data_set_{number}").mkdir(parents=True)
        for name in ("input_0.pb", "output_0.pb"):
            onnx.save_tensor(onnx.numpy_helper.from_array(ONES * number), data_set / name)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("make", [loose_files, whole_folder, one_zip, data_sets])
def test_samples_in_any_form_are_dropped_on_a_job(page, server, tmp_path, make):
    paste(page, SMALL)
    expect_status(page, "succeeded")
    drop(page, *make(tmp_path / "dätä"))
    expect(page.locator(".reports")).to_contain_text(re.compile("matches.*in 3 samples"))
    (tmp_path / "sent").write_bytes(sent_file(page, server, "inputs").content)
    with zipfile.ZipFile(tmp_path / "sent") as archive:
        assert len(archive.namelist()) == 3 and archive.testzip() is None


def test_samples_come_beside_a_models_folder(page, tmp_path):
    save_samples(folder := tmp_path / "net", [{"other": ONES}])
    (folder / "m.onnxtxt").write_text(SMALL)
    drop(page, folder, *whole_folder(tmp_path / "three"))
    open_tab(page, "Profile")
    start_new_job(page, button(page, "Verify and profile"))
    expect(page.locator(".reports")).to_contain_text(re.compile("three.zip.*in 3 samples"))


def test_samples_are_chosen_as_a_folder(page, tmp_path):
    if is_firefox(page):
        pytest.skip("WebDriver cannot choose a folder")
    paste(page, SMALL)
    open_tab(page, "Profile")
    button(page, "Run on your own inputs").click()
    two = save_samples(tmp_path / "two", [{"x": ONES}, {"x": -ONES}])
    page.locator("input[webkitdirectory]").set_input_files(two)
    start_new_job(page, button(page, "Compile again"))
    expect(page.locator(".reports")).to_contain_text(re.compile("two.zip.*in 2 samples"))
