import json
import re
from pathlib import Path

import numpy as np
import onnx

from support.sampled import layers, rows

AUTO = "--precision=auto", "--tolerance=0.03", "--inputs=samples", "--reports=reports.json"


def save_model_and_samples():
    onnx.save(layers(), "model.onnx")
    Path("samples").mkdir()
    for number, sample in enumerate(rows(6)):
        np.savez(f"samples/{number}.npz", **sample)
    return "compile", "model.onnx", "--target=x86-64-v3"


def test_auto_reports_a_plan_that_rebuilds_its_library(cli, anywhere):
    compile = save_model_and_samples()
    result = cli(*compile, *AUTO, "-o", "model.so")
    assert result.status == 0, result.err
    assert "times as fast as f32" in result.out and "%  second" in result.out
    plan = json.loads(Path("reports.json").read_text())["precision"]["plan"]
    assert "i8" in plan["nodes"].values()
    Path("plan.json").write_text(json.dumps(plan))
    assert cli(*compile, "--plan=plan.json", "-o", "same.so").status == 0
    assert Path("same.so").read_bytes() == Path("model.so").read_bytes()


def test_a_jobs_other_stages_follow_its_plan(cli, server):
    assert cli(*save_model_and_samples(), *AUTO, "-o", "model.so").status == 0
    job = server.http.get("/v1/jobs").json()["jobs"][0]["id"]
    nodes = server.http.get(f"/v1/jobs/{job}").json()["reports"]["precision"]["plan"]["nodes"]
    dump = server.http.get(f"/v1/jobs/{job}/artifacts/fused?elide=true").raise_for_status().text
    assert re.findall(r'form = "(\w+)"', dump) == list(nodes.values())
