import os

from hypothesis import settings

from onnxkiln.basics.garbage import collect_garbage_rarely

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ONNXKILN_VERIFY_IR"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    collect_garbage_rarely()
