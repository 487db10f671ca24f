"""The list of operators."""

from onnxkiln.frontend.schemas import catalog


def test_entries_say_what_compiles():
    entries = {(each["domain"], each["name"]): each for each in catalog.operators()}
    assert entries["ai.onnx", "Softmax"]["supported_versions"][:3] == [1, 11, 13]
    assert entries["com.microsoft", "FusedMatMul"]["source"] == "built-in"
    assert entries["ai.onnx", "ImageDecoder"]["supported_versions"] == []
