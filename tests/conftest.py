import os

from hypothesis import settings

from onnxkiln.basics.interpreter import tune_for_compiling

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ONNXKILN_VERIFY_IR"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    tune_for_compiling()
