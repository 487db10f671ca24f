"""What comes back for a model, in each way that one can be sent."""

import hashlib
import io
import zipfile

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln.driver.stages import EMITS, IR_STAGES
from support.server_jobs import HEADER, MISMATCH, codes, fresh_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.float32([10, 20, 30])


def load(reply, folder):
    assert reply.status_code == 200, reply.text
    (folder / "model.so").write_bytes(reply.content)
    return onnxkiln.load(folder / "model.so")


def external_model(location):
    model = onnx.parser.parse_model(
        HEADER + "g (float[2, 3] x) => (float[2, 3] z) { z = Add(x, w) }"
    )
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[3])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


@pytest.fixture(scope="module")
def library_job(server):
    job = server.finished(server.submit(fresh_model()))
    assert job["status"] == "succeeded", job
    return job


def test_the_body_is_the_model_whatever_its_type_says(server, tmp_path):
    model = onnx.parser.parse_model(fresh_model()).SerializeToString()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # as curl sends it
    reply = server.http.post("/v1/compile?dim=n=2", content=model, headers=headers)
    library = load(reply, tmp_path)
    np.testing.assert_array_equal(library.run({"x": X, "y": Y})[0], X + Y)
    with pytest.raises(onnxkiln.RunError, match="has size 1 on dimension 0, but the model takes 2"):
        library.run({"x": X[:1], "y": Y})
    assert server.http.get(reply.headers["Location"]).json()["options"]["dim"] == ["n=2"]


def test_external_data_is_found_by_its_filename(server, tmp_path):
    files = [("model", external_model("weights/w.bin")), ("data", ("weights/w.bin", Y.tobytes()))]
    library = load(server.http.post("/v1/compile", files=files), tmp_path)
    np.testing.assert_array_equal(library.run({"x": X})[0], X + Y)


def test_a_location_never_names_a_file_of_the_server(server, tmp_path):
    (tmp_path / "w.bin").write_bytes(Y.tobytes())
    for location in (str(tmp_path / "w.bin"), "../" * 12 + str(tmp_path / "w.bin"), "0"):
        reply = server.http.post("/v1/compile?emit=tensor", content=external_model(location))
        assert reply.status_code == 422


def test_a_filename_is_only_a_label(server, tmp_path):
    name = "../" * 12 + f"{tmp_path}/é; x.onnx"
    reply = server.http.post(
        "/v1/compile", files={"model": (name, fresh_model())}, data={"emit": "tensor"}
    )
    assert reply.headers["Content-Disposition"] == 'attachment; filename="___x.mlir"'
    assert server.http.get(reply.headers["Location"]).json()["name"] == name
    assert not list(tmp_path.iterdir())


def test_a_bad_model_gives_located_diagnostics(server):
    reply = server.http.post("/v1/compile", files={"model": ("bad.onnxtxt", MISMATCH)})
    assert (reply.status_code, reply.headers["Content-Type"]) == (422, "application/problem+json")
    (error,) = reply.json()["diagnostics"]
    location = error["location"]
    assert (error["code"], location["node"]) == ("shape-mismatch", "join")
    assert (location["file"], location["line"]) == ("bad.onnxtxt", 3)

    path = f"/v1/jobs/{reply.json()['job']}"
    assert server.http.get(f"{path}/diagnostics").json() == [error]
    assert "z = Concat <axis = 0> (x, y)" in server.http.get(f"{path}/diagnostics?format=text").text
    sarif = server.http.get(f"{path}/diagnostics?format=sarif").json()
    assert sarif["runs"][0]["results"][0]["ruleId"] == "shape-mismatch"


def test_a_failed_job_keeps_the_stages_it_reached(server):
    model = onnx.parser.parse_model(MISMATCH).SerializeToString()
    job = server.finished(server.submit(model))
    assert (job["status"], list(job["artifacts"])) == ("failed", ["imported", "inferred"])
    path = f"/v1/jobs/{job['id']}"
    line = job["diagnostics"][0]["location"]["line"]
    dump = server.http.get(f"{path}/artifacts/imported?elide=true").text
    assert "onnx.Concat" in dump.splitlines()[line - 1]
    assert "Concat <axis = 0> (x, y)" in server.http.get(f"{path}/diagnostics?format=text").text
    assert "onnx.Concat" in server.http.get(f"{path}/artifacts/inferred").raise_for_status().text
    assert "join" in server.http.get(f"{path}/graph").raise_for_status().text
    assert server.http.get(f"{path}/model").content == model
    assert server.http.get(f"{path}/artifacts/so").status_code == 404


def test_any_stage_is_made_on_demand(server, library_job):
    assert library_job["timings"].keys() >= {"imported", "loops", "so"}
    path = f"/v1/jobs/{library_job['id']}/artifacts"
    emits = [each for each in EMITS if each != "weights"]  # which are inside this library
    made = {emit: server.http.get(f"{path}/{emit}").raise_for_status() for emit in emits}
    for stage in IR_STAGES:
        assert f'"{stage}"' in made[stage].text
    assert "define " in made["llvm"].text and "kiln_main" in made["asm"].text
    assert made["obj"].content.startswith(b"\x7fELF")
    assert any(
        name.endswith(".h")
        for name in zipfile.ZipFile(io.BytesIO(made["bundle"].content)).namelist()
    )
    wheel = zipfile.ZipFile(io.BytesIO(made["wheel"].content))
    assert wheel.read("model/model.so") == made["so"].content
    assert made["wheel"].headers["content-disposition"].endswith(f'"{wheel.comment.decode()}"')
    listed = server.http.get("/v1/jobs?limit=1000").json()["jobs"]
    assert not [job for job in listed if job["options"]["emit"] in ("asm", "wheel")]


def test_elide_leaves_out_large_constants(server):
    model = onnx.parser.parse_model(
        HEADER + "g (float[9999] x) => (float[9999] z) { z = Add(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(9999, dtype="f"), "w"))
    path = (
        f"/v1/jobs/{server.finished(server.submit(model.SerializeToString(), emit='tensor'))['id']}"
    )
    full, short = (server.http.get(f"{path}/artifacts/tensor?elide={each}").text for each in (0, 1))
    assert len(short) < 9999 < len(full)
    assert short.count("\n") == full.count("\n")


def test_downloads_have_etags_and_ranges(server, library_job):
    artifact = library_job["artifacts"]["so"]
    whole = server.http.get(artifact["url"])
    content, etag = whole.content, whole.headers["ETag"]
    assert (artifact["size"], artifact["sha256"]) == (
        len(content),
        hashlib.sha256(content).hexdigest(),
    )
    assert server.http.head(artifact["url"]).headers["Content-Length"] == str(len(content))
    for headers, status, expected in [
        ({"If-None-Match": etag}, 304, b""),
        ({"If-None-Match": f'"stale", W/{etag}'}, 304, b""),
        ({"If-Match": f'"stale", {etag}'}, 200, content),
        ({"If-Match": "*"}, 200, content),
        ({"Range": "bytes=1-3"}, 206, content[1:4]),
        ({"Range": "bytes=100-", "If-Range": etag}, 206, content[100:]),
        ({"Range": "bytes=100-99999999"}, 206, content[100:]),
        ({"Range": "bytes=-5"}, 206, content[-5:]),
        ({"Range": "bytes=1-3", "If-Range": '"stale"'}, 200, content),
        ({"Range": "bytes=3-1"}, 200, content),
    ]:
        reply = server.http.get(artifact["url"], headers=headers)
        assert (reply.status_code, reply.content) == (status, expected), headers
    for other in ('"stale"', f"W/{etag}"):
        assert server.http.get(artifact["url"], headers={"If-Match": other}).status_code == 412
    past = server.http.get(artifact["url"], headers={"Range": f"bytes={len(content)}-"})
    assert (past.status_code, past.headers["Content-Range"]) == (416, f"bytes */{len(content)}")


def test_an_upload_is_compiled_again_with_other_options_and_parts(server):
    model = '<ir_version: 10, opset_import: ["": 21, "my": 1]>\n'
    model += "g (float[n] x) => (float[n] y) { y = my.Twice(x) }"
    library = '<domain: "my", opset_import: ["": 21]>\nTwice (a) => (b) { b = Add(a, a) }'
    failed = server.finished(server.submit(model, emit="tensor"))
    assert len(codes(failed)) == 1
    mended = server.submit(files={"functions": library}, emit="tensor", **{"from": failed["id"]})
    server.http.delete(f"/v1/jobs/{failed['id']}")
    reply = server.http.post(f"/v1/compile?from={mended}&emit=tensor&dim=n=17")
    assert "tensor<17xf32>" in reply.text


def test_from_keeps_the_files_that_are_not_sent_again_or_left_out(server, tmp_path):
    text = '<ir_version: 10, opset_import: ["": 21, "my": 1]>\n'
    text += "g () => (float[1] y) { sum = Add(a, b)  t = my.F(sum)  y = my.G(t) }"
    model = onnx.parser.parse_model(text)
    for name in "ab":
        weight = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=[1])
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=name)

    def data(name, value):
        return "data", (name, np.float32(value).tobytes())

    def library(name, function, op):
        body = f'<domain: "my", opset_import: ["": 21]>\n{function} (x) => (y) {{ y = {op} }}'
        return "functions", (name, body)

    def value_from(id, *files):
        reply = server.http.post(f"/v1/compile?emit=tensor&from={id}", files=files)
        (tmp_path / "dump.mlir").write_bytes(reply.raise_for_status().content)
        onnxkiln.compile(tmp_path / "dump.mlir").save(tmp_path / "model.so")
        return onnxkiln.load(tmp_path / "model.so").run({})[0].item()

    files = [("model", model.SerializeToString()), data("a", 1), data("b", 2)]
    files += [library("f", "F", "Add(x, x)"), library("g", "G", "Neg(x)")]
    id = server.submit(files=files, emit="imported")
    assert value_from(id, data("a", 10), library("f", "F", "Mul(x, x)")) == -144
    assert value_from(id, library("newer", "G", "Abs(x)")) == 6
    for name, unknown in (("g", 1), ("functions", 2)):
        job = server.finished(server.submit(emit="tensor", without=name, **{"from": id}))
        assert codes(job) == ["unknown-operator"] * unknown
    assert server.http.post(f"/v1/jobs?from={id}&without=h").status_code == 400


def test_reports_are_made_in_the_sandbox(server):
    inputs = io.BytesIO()
    np.savez(inputs, x=X, y=Y)
    files = {"model": fresh_model(), "inputs": inputs.getvalue()}
    job = server.finished(server.submit(files=files, verify=True, profile=True))
    assert job["diagnostics"] == []
    assert job["reports"]["verify"]["passed"] and job["reports"]["verify"]["inputs"] == "given"
    assert job["reports"]["profile"]["kernels"]


def test_a_failed_verify_fails_the_job_but_keeps_its_report_and_library(server, tmp_path):
    files = {"model": fresh_model(), "inputs": b"not arrays"}
    reply = server.http.post("/v1/compile?verify=true", files=files)
    job = server.job(reply.json()["job"])
    assert (reply.status_code, job["status"], codes(job)) == (422, "failed", ["verify-failed"])
    assert job["reports"]["verify"]["passed"] is False
    library = load(server.http.get(job["artifacts"]["so"]["url"]), tmp_path)
    np.testing.assert_array_equal(library.run({"x": X, "y": Y})[0], X + Y)


def test_a_job_succeeds_only_if_its_verify_compared_something(server):
    reply = server.http.post("/v1/compile?verify=true&target=wasm32", content=fresh_model())
    assert reply.status_code == 422 and "cannot run code for wasm32" in reply.json()["detail"]
    model = b'<ir_version: 10, opset_import: ["" : 21]> g (bfloat16 x) => (bfloat16 y) {y = Abs(x)}'
    report = server.finished(server.submit(model, verify=True))["reports"]["verify"]
    assert report["passed"] and "reference evaluator" in report["reference"]


def test_uploaded_loops_are_compiled_but_never_run(server):
    loops = server.http.post("/v1/compile?emit=loops&profile=true", content=fresh_model())
    job = server.finished(server.submit(loops.raise_for_status().content, profile=True))
    assert (job["status"], job["reports"]) == ("succeeded", {})
    assert [each["code"] for each in job["diagnostics"]] == ["report-skipped"]


@pytest.mark.parametrize(
    ("query", "body", "named"),
    [
        ("emit=exe", {"content": "x"}, "emit"),
        ("emit=so&emit=asm", {"content": "x"}, "twice"),
        ("target=vax", {"content": "x"}, "x86-64-v3"),
        ("dim=batch", {"content": "x"}, "NAME=SIZE"),
        ("optimise=3", {"content": "x"}, "optimise: there is no such option"),
        ("", {}, "Send the model"),
        ("", {"files": {"file": ("m.onnx", "x")}}, "model, data"),
        ("", {"files": {"model": "x"}, "data": {"tag": "a b"}}, "tag"),
        ("", {"files": [("model", "x"), ("model", "y")]}, "2 times"),
        ("", {"files": {"model": "x"}, "data": {"data": "y"}}, "filename"),
    ],
)
def test_a_wrong_request_gives_400(server, query, body, named):
    reply = server.http.post(f"/v1/jobs?{query}", **body)
    assert reply.status_code == 400
    assert named in reply.json()["detail"]


def test_a_truncated_form_is_refused(server):
    body = '--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nx\r\n'
    body += '--b\r\nContent-Disposition: form-data; name="data"; filename="w"\r\n\r\nhalf'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert server.http.post("/v1/jobs", content=body, headers=headers).status_code == 400
