"""Separate weights on the web page."""

import re

import onnxkiln
from support.page import button, choose, download, expect_status, open_tab, start_new_job
from support.retraining import X, assert_computes, layers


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

    page.goto(page.url.partition("#")[0])
    choose(page, {"v2.onnx": layers(2).SerializeToString(), library.name: library.read_bytes()})
    expect_status(page, "succeeded")
    open_tab(page, "Result")
    new = download(page, "v2.safetensors", tmp_path)
    assert_computes(onnxkiln.load(library, weights=new).run({"x": X}), layers(2))
