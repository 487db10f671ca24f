"""The list of operators. Run as a script, this writes docs/reference/operators.md."""

from pathlib import Path

from onnxkiln.frontend.schemas import catalog

PAGE = Path(__file__).parents[2] / "docs/reference/operators.md"


def test_the_page_is_current():
    assert PAGE.read_text() == catalog.page(), "run `python tests/frontend/test_catalog.py`"


def test_entries_say_what_compiles():
    entries = {(each["domain"], each["name"]): each for each in catalog.operators()}
    assert entries["ai.onnx", "Softmax"]["supported_versions"][:3] == [1, 11, 13]
    assert entries["com.microsoft", "FusedMatMul"]["source"] == "built-in"
    assert entries["ai.onnx", "ImageDecoder"]["supported_versions"] == []


if __name__ == "__main__":
    PAGE.write_text(catalog.page())
