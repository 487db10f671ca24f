import os
from functools import lru_cache
from pathlib import Path

import pytest
from hypothesis import settings

from onnxkiln.basics.interpreter import tune_for_compiling

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ONNXKILN_VERIFY_IR"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These start a browser, Wine or Node for nearly every test.
SLOW_FOLDERS = {Path(__file__).parent / name for name in ("ui", "platforms")}


def pytest_itemcollected(item):
    if item.path.parent in SLOW_FOLDERS:
        item.add_marker(pytest.mark.slow)


def pytest_sessionstart():
    tune_for_compiling()  # before NumPy is imported, or its threads would spin
    from onnxkiln.codegen import llvm

    # Many tests reach the same LLVM IR by different ways.
    llvm.object_code = lru_cache(maxsize=512)(llvm.object_code)


def pytest_collection_finish():
    # Again, to set aside what collecting has made.
    tune_for_compiling()
