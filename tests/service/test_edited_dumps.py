"""An elided dump, edited and sent `from` the job that it is of."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import onnxkiln
from support.server_jobs import HEADER, codes

X = np.linspace(-1, 1, 200, dtype=np.float32)


def model_with(weight):
    text = "g (float[200] x) => (float[200] y) { [mix] t = Add(x, w) [wrong] y = Not(t) }"
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model.SerializeToString()


def dump_of(server, job):
    return server.http.get(f"/v1/jobs/{job['id']}/artifacts/imported?elide=true").text


def edit(server, job, text, **options):
    files = {"model": ("edited.mlir", text)}
    return server.finished(server.submit(files=files, **{"from": job["id"]}, **options))


def run_onnx(server, job):
    content = server.http.get(job["onnx"]["url"]).content
    onnx.checker.check_model(content, full_check=True)
    return onnxruntime.InferenceSession(content).run(None, {"x": X})[0]


@pytest.fixture(scope="module")
def broken(server):
    job = server.finished(server.submit(files={"model": ("net.onnx", model_with(X**2))}))
    assert job["status"] == "failed" and job["onnx"] is None
    return job


def test_it_keeps_its_weights_and_name_and_is_verified(server, broken, tmp_path):
    job = edit(server, broken, dump_of(server, broken).replace(".Not", ".Neg"), verify=True)
    assert (job["name"], job["reports"]["verify"]["passed"]) == ("net.onnx", True)
    reply = server.http.get(job["artifacts"]["so"]["url"])
    assert '"net.so"' in reply.headers["Content-Disposition"]
    (tmp_path / "net.so").write_bytes(reply.content)
    np.testing.assert_allclose(onnxkiln.load(tmp_path / "net.so").run({"x": X})[0], -(X + X**2))
    np.testing.assert_allclose(run_onnx(server, job), -(X + X**2))


def test_edits_build_on_each_other_and_keep_only_the_files_that_they_need(server, broken):
    job = edit(server, broken, "module { not yet", emit="tensor")
    text = dump_of(server, broken).replace(".Not", ".Neg")
    job = edit(server, job, text.replace("dense_resource<__elided__>", "dense<3.0>"), emit="tensor")
    for old, new in ((".Neg", ".Abs"), (".Add", ".Sub"), (".Sub", ".Mul")):
        job = edit(server, job, dump_of(server, job).replace(old, new), emit="tensor")
    np.testing.assert_allclose(run_onnx(server, job), abs(X * 3))
    assert (job["name"], len(job["files"])) == ("net.onnx", 2)


def test_it_takes_nothing_from_another_model_or_under_another_name(server, broken):
    text = dump_of(server, broken).replace(".Not", ".Neg")
    retrained = server.finished(server.submit(model_with(X**3), emit="tensor"))
    assert codes(edit(server, retrained, text)) == ["elided-constant"]
    assert codes(edit(server, broken, text.replace('"w"', '"v"'))) == ["elided-constant"]


def test_data_that_was_missing_may_come_with_the_edit(server):
    model = onnx.load_from_string(model_with(X**2))
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], "w.bin")
    data = weight.raw_data
    weight.ClearField("raw_data")
    job = server.finished(server.submit(model.SerializeToString(), emit="tensor"))
    assert "external-data" in codes(job)
    files = {"model": dump_of(server, job).replace(".Not", ".Neg"), "data": ("w.bin", data)}
    job = server.finished(server.submit(files=files, emit="tensor", **{"from": job["id"]}))
    np.testing.assert_allclose(run_onnx(server, job), -(X + X**2))
