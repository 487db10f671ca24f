"""The speeds that plot.py draws, as multiples of ONNX Runtime's: by threads, series and model."""

import json
from pathlib import Path

Series = dict[str, dict[str, float]]

FILE = Path(__file__).with_name("results.json")
DEFAULT = "default options"
OPENVINO = "OpenVINO"


def load() -> dict[str, Series]:
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def record(series: str, threads: int, model: str, speedup: float) -> None:
    """Replaces one figure, so that a run of some tables or models keeps the others."""
    results = load()
    results.setdefault(str(threads), {}).setdefault(series, {})[model] = round(speedup, 3)
    FILE.write_text(json.dumps(results, indent=2) + "\n")
