"""The command line of the scripts that write models: FOLDER [NAME...]."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from engines import Feeds


def export_all(models: Sequence[Callable[[str], Feeds]]) -> None:
    """Each becomes FOLDER/NAME/model.onnx with inputs.npz, unless it is there already."""
    folder, *names = sys.argv[1:]
    for make in models:
        out = Path(folder, make.__name__)
        if (not names or make.__name__ in names) and not (out / "inputs.npz").exists():
            out.mkdir(parents=True, exist_ok=True)
            np.savez(out / "inputs.npz", **make(str(out / "model.onnx")))
