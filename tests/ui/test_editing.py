"""The Edit tab, and the files that a job is given later."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from playwright.sync_api import expect

from support.page import (
    SMALL,
    WEIGHT,
    binary,
    button,
    choose,
    download,
    drop,
    editor,
    expect_status,
    marked,
    open_tab,
    paste,
    replace,
    start_new_job,
    text_in,
    with_weights,
)
from support.server import wait_until


def result_of(page, folder):
    """For an input of ones, from the job's model as ONNX."""
    expect_status(page, "succeeded")
    session = onnxruntime.InferenceSession(download(page, "ONNX model", folder))
    return session.run(None, {"x": np.ones(200, np.float32)})[0]


@pytest.mark.firefox
def test_a_model_is_mended_without_its_weights_and_no_edit_is_lost(page, tmp_path):
    text = "g (float[200] x) => (float[200] y) { t = Add(x, w) y = Not(t) }"
    choose(page, {"net.onnx": with_weights(text, "w").SerializeToString()})
    open_tab(page, "Edit")
    expect(page.locator(".ace_gutter-cell.ace_error.ace_gutter-active-line")).to_have_text("5")
    expect(page.locator(".ace_function", has_text="onnx.Not")).to_be_visible()
    assert "__elided__" in text_in(editor(page))
    replace(editor(page), "onnx.Not", "onnx.Neg")

    page.get_by_label("Stage to edit").select_option("inferred")
    expect(page.locator(".notice")).to_contain_text("your edit of imported")
    page.get_by_role("link", name="Jobs").click()
    page.go_back()
    page.reload()
    open_tab(page, "Graph")
    page.get_by_label("Stage", exact=True).select_option("imported")
    page.locator(".pane").get_by_role("button", name="Edit").click()
    wait_until(lambda: "onnx.Neg" in text_in(editor(page)))

    button(page, "Sizes and target").click()
    page.get_by_label("Tolerance").fill("1e-5")
    start_new_job(page, button(page, "Compile again"))
    expect(page.locator(".title-bar h1")).to_have_text("net.onnx")
    np.testing.assert_array_equal(result_of(page, tmp_path), -1 - WEIGHT)
    open_tab(page, "Profile")
    expect(page.locator(".reports")).to_contain_text(re.compile("matches.*0.00001"))


def test_text_that_does_not_parse_is_mended(page):
    paste(page, SMALL.replace("Neg(x)", "Neg(x;"))
    expect(marked(page, "error")).to_contain_text("Neg")
    page.locator(".pane").get_by_role("button", name="Edit").click()
    expect(page.locator(".ace_gutter-cell.ace_error.ace_gutter-active-line")).to_have_text("3")
    replace(editor(page), "x;", "x)")
    page.keyboard.press("Control+Enter")
    expect_status(page, "succeeded")


def test_functions_are_defined_changed_and_removed_beside_an_edited_dump(page, tmp_path):
    text = "g (float[200] x) => (float[200] y) { a = mine.A(x) b = mine.B(a) y = Add(b, w) }"
    choose(page, {"net.onnx": with_weights(text, "w").SerializeToString()})
    library = editor(page, 1)
    page.get_by_role("button", name="Define it").nth(0).click()
    replace(library, "Identity", "Neg")
    page.get_by_role("button", name="Define it").nth(1).click()
    replace(library, "Identity", "Not")
    start_new_job(page, button(page, "Compile"))
    expect(page.locator(".node.failed")).to_contain_text("Not")

    open_tab(page, "Edit")
    expect(library.locator(".error-line")).to_be_visible()
    replace(library, "Not", "Relu")
    replace(editor(page), "onnx.Add", "onnx.Sub")
    start_new_job(page, button(page, "Compile"))
    np.testing.assert_array_equal(result_of(page, tmp_path), -WEIGHT)

    page.reload()
    open_tab(page, "Edit")
    replace(library, "Relu", "Abs")
    start_new_job(page, button(page, "Compile"))
    np.testing.assert_array_equal(result_of(page, tmp_path), 1 - WEIGHT)

    open_tab(page, "Edit")
    replace(library, text_in(library), " ")
    start_new_job(page, button(page, "Compile"))
    expect(page.locator(".problem .code")).to_have_text(["error · unknown-operator"] * 2)


def test_files_join_the_job_that_lacks_them_or_come_as_a_folder(page, tmp_path):
    text = "g (float[200] x) => (float[200] y) { y = Sum(x, v, w) }"
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(
        with_weights(text, "v", "w"), tmp_path / "m.onnx", save_as_external_data=True, **apart
    )
    np.savez(tmp_path / "given.npz", x=WEIGHT)
    drop(page, tmp_path / "m.onnx")
    expect(page.locator(".problem")).to_have_count(2)
    with page.expect_file_chooser() as chooser:
        button(page, "Choose the data files").click()
    chooser.value.set_files(tmp_path / "v")
    expect(page.locator(".problem")).to_have_count(1)
    drop(page, tmp_path / "w")
    expect_status(page, "succeeded")
    drop(page, tmp_path / "given.npz")
    expect(page.locator(".reports")).to_contain_text(re.compile("matches.*given inputs"))

    (tmp_path / "other.onnx").write_bytes(binary(SMALL))
    (tmp_path / "config.json").write_text("{}")
    drop(page, tmp_path)
    start_new_job(page, button(page, "m.onnx"))
    expect(page.locator(".title-bar h1")).to_have_text("m.onnx")
    expect_status(page, "succeeded")


def test_a_file_that_is_no_model_is_named(page):
    choose(
        page, {"config.json": b'{"layers": 2}', "net.pt": b"\x80\x02\x8a\x0al\xfc\x9cF" + bytes(64)}
    )
    expect(page.locator(".problem")).to_contain_text("a PyTorch file")
    choose(page, {"cat.png": b"\x89PNG\r\n\x1a\n" + bytes(64)})
    expect(page.locator(".problem")).to_contain_text("a picture")


@pytest.mark.parametrize("file", ["ace.js", "ace.css", "ext-searchbox.js"])
def test_the_editor_loads_on_a_second_try(page, file):
    page.route(f"**/{file}", lambda route: route.abort(), times=1)
    paste(page, SMALL)
    open_tab(page, "Edit")
    button(page, "Try again").click()
    assert "Softmax" in text_in(editor(page))
