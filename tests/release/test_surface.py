"""A program written against a release keeps working: no public name of it is ever taken away."""

from pathlib import Path

import pytest

from release.surface import surface
from support.programs import require_program

RECORDS = sorted(Path(__file__).parent.glob("data/*/surface.txt"))


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.parent.name)
def test_every_public_name_of_a_release_is_still_there(record):
    require_program("nm")
    assert sorted(set(record.read_text().splitlines()) - set(surface())) == []
