import json
from pathlib import Path

import numpy as np
import onnx

from support.sampled import layers, rows


def test_auto_reports_a_plan_that_rebuilds_its_library(cli, anywhere):
    onnx.save(layers(), "model.onnx")
    Path("samples").mkdir()
    for number, sample in enumerate(rows(6)):
        np.savez(f"samples/{number}.npz", **sample)
    compile = "compile", "model.onnx", "--target=x86-64-v3"
    auto = "--precision=auto", "--tolerance=0.03", "--inputs=samples", "--reports=reports.json"
    result = cli(*compile, *auto, "-o", "model.so")
    assert result.status == 0, result.err
    assert "times as fast as f32" in result.out and "%  second" in result.out
    plan = json.loads(Path("reports.json").read_text())["precision"]["plan"]
    assert "i8" in plan["nodes"].values()
    Path("plan.json").write_text(json.dumps(plan))
    assert cli(*compile, "--plan=plan.json", "-o", "same.so").status == 0
    assert Path("same.so").read_bytes() == Path("model.so").read_bytes()
