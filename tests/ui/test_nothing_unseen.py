"""Nothing is sent, lost or overridden without the user seeing it."""

import gzip
import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from support.page import (
    HEADER,
    SMALL,
    WEIGHT,
    button,
    choose,
    drop,
    editor,
    expect_status,
    job_of,
    open_tab,
    paste,
    replace,
    start_new_job,
    text_in,
    with_weights,
)
from support.server import wait_until
from support.valve import Valve

ADD = "g (float[200] x) => (float[200] y) { y = Add(x, w) }"


def listed_files(page):
    page.get_by_role("button", name=re.compile(r"^\d+ files?$")).click()
    return page.get_by_role("dialog").locator("tbody td:first-child")


def sent_with(page, action):
    """The names of the files in the form that the page sends."""
    page.evaluate("""() => {
        const send = XMLHttpRequest.prototype.send;
        XMLHttpRequest.prototype.send = function (form) {
            window.sent = [...form].map(([role, file]) => `${role} ${file.name}`);
            send.call(this, form);
        };
    }""")
    action()
    return wait_until(lambda: page.evaluate("window.sent"))


def test_of_a_folder_only_what_the_model_names_is_sent(page, tmp_path):
    folder = tmp_path / "bert"
    (folder / "wé").mkdir(parents=True)
    apart = {"save_as_external_data": True, "size_threshold": 0}
    onnx.save(with_weights(ADD, "w"), folder / "model.onnx", location="wé/w.safetensors", **apart)
    (folder / "salaries.csv").write_text("ann,1")
    for name in ("inputs.npz", "more.npz"):
        np.savez(folder / name, other=WEIGHT)
    sent = sent_with(page, lambda: drop(page, folder))
    assert sent == ["model bert/model.onnx", "data wé/w.safetensors"]
    expect(page.locator(".toast")).to_contain_text("salaries.csv")
    expect_status(page, "succeeded")
    expect(button(page, "bert_model.so")).to_be_visible()
    expect(listed_files(page)).to_have_text(["bert/model.onnx", "wé/w.safetensors"])


@pytest.mark.parametrize("form", ["json", "textproto", "onnxtxt", "gzip"])
def test_data_is_found_in_each_form_of_a_model(page, form):
    model = with_weights(ADD, "w")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "./sub/w.txt")
    model.graph.initializer[0].ClearField("raw_data")
    if form == "gzip":
        content = gzip.compress(model.SerializeToString())
    else:
        content = onnx.serialization.registry.get(form).serialize_proto(model)
    files = {"m.onnx": content, "w.txt": WEIGHT.tobytes(), "w.bin": b"another"}
    assert sent_with(page, lambda: choose(page, files)) == ["model m.onnx", "data sub/w.txt"]
    expect_status(page, "succeeded")


def test_inputs_are_listed_and_removed_and_a_profile_names_its_own(page, tmp_path):
    np.savez(tmp_path / "mine.npz", x=np.ones((5, 4), "f"))
    choose(page, {"m.onnxtxt": SMALL.encode(), "mine.npz": (tmp_path / "mine.npz").read_bytes()})
    open_tab(page, "Profile")
    start_new_job(page, button(page, "Verify and profile"))
    expect(page.locator(".reports")).to_contain_text("inputs in mine.npz: x [5, 4]")
    expect(listed_files(page)).to_have_text(["m.onnxtxt", "mine.npz"])
    start_new_job(page, button(page, "Compile without mine.npz"))
    open_tab(page, "Profile")
    expect(page.locator(".reports")).to_contain_text("on random inputs: x [1, 4]")

    job = job_of(page)
    page.locator(".kernels button").first.click()
    expect(page.locator(".inspector")).to_be_visible()
    page.go_back()
    expect(page.locator(".reports")).to_contain_text("on random inputs")
    assert job_of(page) == job


def test_two_tabs_share_their_edits(page):
    paste(page, SMALL)
    expect_status(page, "succeeded")
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    with opened.value as second:
        expect_status(second, "succeeded")
        open_tab(page, "Edit")
        replace(editor(page), "Neg", "Abs")
        open_tab(second, "Edit")
        replace(editor(second), "Abs(x)", "Exp(x)")
        replace(editor(second), "axis = 1", "axis = 0")
        wait_until(lambda: re.search("Exp.*axis = 0", text_in(editor(page)), re.S))
    page.reload()
    assert re.search("Exp.*axis = 0", text_in(editor(page)), re.S)


def test_only_one_stage_is_edited_at_a_time(page):
    paste(page, SMALL)
    open_tab(page, "Edit")
    page.get_by_label("Stage to edit").select_option("imported")
    replace(editor(page), "onnx.Neg", "onnx.Abs")
    page.get_by_label("Stage to edit").select_option("inferred")
    expect(page.locator(".notice")).to_contain_text("compile or revert that first")
    replace(editor(page), "onnx.Neg", "onnx.Exp")
    assert "onnx.Exp" not in text_in(editor(page))
    start_new_job(page, button(page, "Compile"))
    expect(page.locator(".facts")).to_contain_text("edited")
    open_tab(page, "Graph")
    expect(page.locator(".node .title", has_text="Abs")).to_be_visible()


@pytest.mark.parametrize(
    ("stage", "old", "new"),
    [
        ("source", "float[n, 4] x", "float[9, 4] x"),
        ("imported", '?x4xf32, #kiln.dims<"n", 4>', "9x4xf32"),
    ],
)
def test_an_edited_size_takes_the_place_of_the_option(page, server, stage, old, new):
    text = f"{HEADER}g (float[n, 4] x, float[m] z) => (float[?] y) {{ y = Neg(z) }}"
    job = server.finished(server.submit(text, shape=["x:3,4", "z:5"]))
    page.goto(f"{server.url}/#/jobs/{job['id']}/edit?edit={stage}")
    expect(page.locator(".notice")).to_contain_text("also set these sizes: x:3,4 z:5")
    replace(editor(page), old, new)
    expect(page.locator(".notice")).to_contain_text("place of the option shape x:3,4")
    start_new_job(page, button(page, "Compile"))
    expect(page.locator("table")).to_contain_text(re.compile(r"f32\[9, 4\].*f32\[5\]"))
    expect(page.locator(".facts")).to_contain_text("edited")


def test_a_function_is_added_once_however_its_heading_was_changed(page):
    paste(page, f"{HEADER}g (float[2] x) => (float[2] y) {{ y = mine.A(x) }}")
    button(page, "Define it").click()
    replace(editor(page, 1), "A (x0)", "A(x0)")
    with page.expect_event("framenavigated"):
        open_tab(page, "Graph")
    button(page, "Define it").click()
    expect(editor(page, 1).locator("textarea")).to_be_focused()
    assert text_in(editor(page, 1)).count("<domain") == 1


def test_long_lists_are_elided_in_the_editor_and_compiled_whole(page, server):
    numbers = ", ".join(map(str, range(100, 5100)))
    body = f"k = Constant<value_ints = [{numbers}]>() y = Add(x, k)"
    paste(page, f"{HEADER}g (int64[5000] x) => (int64[5000] y) {{ {body} }}")
    open_tab(page, "Stages")
    pane = page.locator(".split .pane").first
    pane.get_by_label("Stage", exact=True).select_option("source")
    pane.get_by_label("Find in text").fill("5099")
    expect(pane.locator(".count")).to_contain_text("0 of")
    pane.get_by_label("Find in text").fill("Add(x")
    expect(pane.locator(".count")).to_contain_text("1 of")
    open_tab(page, "Edit")
    assert len(text_in(editor(page))) < 400
    replace(editor(page), "Add", "Sub")
    page.reload()
    assert "Sub" in (text := text_in(editor(page))) and len(text) < 400
    start_new_job(page, button(page, "Compile"))
    sent = server.http.get(f"/v1/jobs/{job_of(page)}/model").text
    assert f"[{numbers}]>() y = Sub" in sent


def test_a_tree_model_can_be_read_and_searched_in_the_editor(page):
    count = 3000
    trees = onnx.helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1,
        nodes_treeids=range(count), nodes_modes=["LEAF"] * count, nodes_values=[0.5] * count,
        target_treeids=range(count), target_weights=np.linspace(-1e-9, 9, count).tolist(),
        **dict.fromkeys(("nodes_nodeids", "nodes_featureids", "target_ids"), [0] * count),
        **dict.fromkeys(("nodes_truenodeids", "nodes_falsenodeids", "target_nodeids"), [0] * count),
    )  # fmt: skip
    header = HEADER.replace('"mine" : 1', '"ai.onnx.ml" : 3')
    model = onnx.parser.parse_model(header + "g (float[n, 1] x) => (float[n, 1] y) {}")
    model.graph.node.append(trees)
    choose(page, {"forest.onnx": model.SerializeToString()})
    open_tab(page, "Edit")
    assert max(map(len, text_in(editor(page)).splitlines())) < 2000
    replace(editor(page), "n_targets = 1", 'post_transform = "LOGISTIC", n_targets = 1')
    start_new_job(page, button(page, "Compile"))
    expect_status(page, "succeeded")


def test_a_search_finds_only_what_a_cut_line_shows(page):
    paste(page, SMALL.replace("Neg(x)", f"Neg(x)  # early {'and ' * 600} late"))
    open_tab(page, "Stages")
    pane = page.locator(".split .pane").first
    pane.get_by_label("Stage", exact=True).select_option("source")
    for word, count in ("early", 1), ("late", 0):
        pane.get_by_label("Find in text").fill(word)
        expect(pane.locator(".count")).to_contain_text(f"{count} of")


def test_a_cancelled_upload_stops_sending(page, server, tmp_path):
    (large := tmp_path / "large.onnx").write_bytes(bytes(64 << 20))  # more than sockets buffer
    with Valve(server.http.base_url.port) as valve, valve.shut("hang", b"POST /v1/jobs") as met:
        page.goto(f"http://127.0.0.1:{valve.port}")
        page.locator("#model").set_input_files(large)
        wait_until(met.is_set)
        with page.expect_event("requestfailed"):
            button(page, "Cancel").click()
        expect(page.locator(".toast")).to_contain_text("cancelled")
