"""The reference says what the code does."""

import runpy

from onnxkiln_service.preflight import KNOWN_VARIABLES
from support.walkthrough import ROOT

PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md")}


def test_the_generated_parts_are_current():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    stale = [path.name for path, page in PAGES.items() if generator["regenerated"](page) != page]
    assert not stale, "run `make docs`"
    for name in generator["PARTS"]:
        assert "".join(PAGES.values()).count(f"<!-- generated: {name} -->") == 1


def test_every_variable_is_described():
    manual = "".join(PAGES.values())
    settings = PAGES[ROOT / "docs/reference/settings.md"]
    for variable in KNOWN_VARIABLES:
        assert variable in manual or f"| `{variable.partition('_')[2].lower()}` |" in settings
