"""Separate weights, and libraries of several entries, on the web page."""

import re
import sys

import onnx
from playwright.sync_api import expect

import onnxkiln
from support.page import (
    SMALL,
    button,
    choose,
    download,
    drop,
    expect_status,
    open_tab,
    run,
    snippet,
    start_new_job,
    unpack_bundle,
)
from support.programs import require_program
from support.retraining import X, assert_computes, encoder_and_decoder, layers


def test_a_library_with_its_weights_and_then_new_ones(page, tmp_path):
    choose(page, {"v1.onnx": layers(1).SerializeToString()})
    expect_status(page, "succeeded")
    button(page, "Sizes and target").click()
    page.get_by_label(re.compile("^Weights")).select_option("separate")
    start_new_job(page, button(page, "Compile again"))
    expect_status(page, "succeeded")
    open_tab(page, "Result")
    library = download(page, "v1-separate.so", tmp_path)
    download(page, ".safetensors", tmp_path)
    assert_computes(onnxkiln.load(library).run({"x": X}), layers(1))
    require_program("curl")
    (fetched := tmp_path / "fetched").mkdir()
    run(fetched, "sh", "-c", snippet(page, "curl"))
    assert_computes(onnxkiln.load(fetched / library.name).run({"x": X}), layers(1))
    bundle = download(page, "Bundle", tmp_path)

    page.goto(page.url.partition("#")[0])
    choose(page, {"v2.onnx": layers(2).SerializeToString(), library.name: library.read_bytes()})
    expect_status(page, "succeeded")
    open_tab(page, "Result")
    new = download(page, "v2.safetensors", tmp_path)
    assert_computes(onnxkiln.load(library, weights=new).run({"x": X}), layers(2))

    choose(page, {"v3.onnx": layers(3).SerializeToString()})
    expect(button(page, "v3.so")).to_be_visible()
    drop(page, bundle)
    new = download(page, "v3.safetensors", tmp_path)
    assert_computes(onnxkiln.load(library, weights=new).run({"x": X}), layers(3))

    choose(page, {"v4.onnx": layers(4).SerializeToString()})
    expect(button(page, "v4.so")).to_be_visible()
    button(page, "Sizes and target").click()
    page.get_by_role("combobox", name="Emit").select_option("weights")
    page.get_by_role("group", name="Library", exact=True).locator("input").set_input_files(library)
    start_new_job(page, button(page, "Compile again"))
    new = download(page, "v4.safetensors", tmp_path)
    assert_computes(onnxkiln.load(library, weights=new).run({"x": X}), layers(4))


def test_the_ticked_models_of_a_folder_become_entries(page, tmp_path):
    (folder := tmp_path / "t5").mkdir()
    for name, model in (encoder_and_decoder(0) | {"unwanted": layers(1)}).items():
        onnx.save(
            model, folder / f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin"
        )
    drop(page, folder)
    for name in ("encoder", "decoder"):
        page.get_by_label(f"Make an entry of t5/{name}.onnx").check()
    button(page, "Compile the ticked").click()
    expect(page.locator(".title-bar h1")).to_have_text("t5/decoder.onnx + t5/encoder.onnx")
    expect(button(page, "4 files")).to_be_visible()
    expect(page.get_by_role("tab")).to_have_text(["Result", "Graph", "Stages", "Edit"])
    button(page, "Sizes and target").click()
    page.get_by_label("n", exact=True).fill("5")
    page.get_by_label("state", exact=True).fill("3,64")
    page.get_by_label("m", exact=True).fill("3")
    start_new_job(page, button(page, "Compile again"))
    expect(page.locator(".card", has_text="Entry encoder")).to_contain_text("f32[5, 64]")

    unpack_bundle(page, tmp_path)
    printed = run(tmp_path, sys.executable, "-c", snippet(page, "Python"))
    assert printed == "logits (3, 1100)\nh (3, 64)\n"
    require_program("cc")
    (tmp_path / "main.c").write_text(code := snippet(page, "C"))
    assert run(tmp_path, "sh", "-c", code.split("\n")[1].removeprefix("//")) == "3300 elements\n"

    open_tab(page, "Graph")
    start_new_job(page, button(page, "Compile t5/encoder.onnx alone"))
    expect_status(page, "succeeded")
    expect(page.locator(".node.operator .title")).to_have_text(["Gather", "MatMul"])


def test_an_entry_runs_in_node_and_no_edit_can_replace_the_other(page, server, tmp_path):
    node = require_program("node")
    texts = {"one": SMALL, "two": SMALL.replace("Neg", "Abs")}
    files = [("model", (f"{name}.onnxtxt", text)) for name, text in texts.items()]
    page.goto(f"{server.url}/#/jobs/{server.submit(files=files, target='wasm32')}")
    unpack_bundle(page, tmp_path)
    (tmp_path / "main.mjs").write_text(snippet(page, "JavaScript"))
    assert run(tmp_path, node, "main.mjs") == "y [ 1, 4 ]\n"
    open_tab(page, "Edit")
    expect(page.get_by_label("Stage to edit").locator("option").first).to_have_text("tensor")
