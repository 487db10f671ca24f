"""Tokens with names, what a job keeps and shows to others, and what the log says of it all."""

import contextlib
import hashlib
import re

import numpy as np
import onnx
import pytest

from support.server import ANN, BOB, Server, bearer, wait_until
from support.server_jobs import HEADER, fresh_model, start_frozen

METRICS = "a-secret-for-prometheus"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    top = tmp_path_factory.mktemp("team")
    (top / "tokens").write_text("")
    access = {"tokens": f"ann:{ANN},bob:{BOB}", "tokens_file": top / "tokens"}
    with Server(top / "data", workers=1, metrics_token=METRICS, **access) as server:
        server.http.headers.update(bearer(ANN))
        yield server


def stored_anywhere(server, content):
    files = (path for path in server.data_dir.rglob("*") if path.is_file())
    return [path.name for path in files if content in path.read_bytes()]


def test_a_secret_is_named_rotated_and_revoked_with_no_restart(team):
    old, new, file = (
        "the-first-secret-of-cy",
        "the-second-secret-of-cy",
        team.settings["tokens_file"],
    )

    def jobs_of(secret):
        reply = team.http.get("/v1/jobs", headers=bearer(secret))
        return (
            [job["id"] for job in reply.json()["jobs"]] if reply.is_success else reply.status_code
        )

    assert jobs_of(old) == 401
    file.write_text(old)
    id = team.http.post("/v1/jobs?emit=imported", content=fresh_model(), headers=bearer(old))
    id = id.json()["id"]
    team.http.post(f"/v1/jobs/{id}/share", headers=bearer(old)).raise_for_status()
    file.write_text(f"# As Notepad saves it\r\ncy:{old}\r\n\r\n cy: {new}  # new\r\n", "utf-8-sig")
    assert jobs_of(new) == jobs_of(old) == [id]
    assert (team.job(id)["owner"], team.job(id)["own"]) == ("cy", False)

    file.write_text(f"cy:{new}\ndee:short\n")
    assert (jobs_of(old), jobs_of("short"), jobs_of(f"cy:{new}")) == (401, 401, 401)
    assert "line 2" in team.logs("tokens are left out")[-1]["faults"][0]
    team.http.delete(f"/v1/jobs/{id}/share", headers=bearer(new)).raise_for_status()
    assert team.http.get(f"/v1/jobs/{id}").status_code == 404
    file.unlink()
    assert jobs_of(new) == 401
    assert "secret-of" not in team.log_path.read_text()


def test_the_log_says_who_did_what(team):
    model = fresh_model()
    id = team.finished(team.submit(files={"model": ("net.onnxtxt", model)}, emit="tensor"))["id"]
    path = f"/v1/jobs/{id}"
    team.http.post(f"{path}/share")
    team.http.get(f"{path}/artifacts/tensor", headers=bearer(BOB))
    assert team.http.post(f"{path}/keep", headers=bearer(BOB)).status_code == 403
    assert team.job(id)["expires"] > team.job(id)["finished"]
    assert team.http.post(f"{path}/keep").json()["expires"] is None
    team.http.delete(path)
    events = dict.fromkeys(("job accepted", "job shared", "job kept", "job deleted"), "ann")
    for event, user in (events | {"file downloaded": "bob"}).items():
        (record,) = (each for each in team.logs(event) if each["job"] == id)
        assert (record["user"], record["model"]) == (user, "net.onnxtxt")
        assert record["model_sha256"] == hashlib.sha256(model.encode()).hexdigest()


def test_metrics_need_a_token_and_do_not_tell_what_another_has_sent(team):
    assert team.http.get("/metrics", headers={"Authorization": ""}).status_code == 401
    assert team.http.get("/v1/jobs", headers=bearer(METRICS)).status_code == 401
    sizes, model = [], fresh_model()
    for secret in (None, ANN, BOB):
        if secret:
            team.http.post("/v1/compile?emit=tensor", content=model, headers=bearer(secret))
        metrics = team.http.get("/metrics", headers=bearer(METRICS)).text
        sizes.append(float(re.search(r"^onnxkiln_stored_bytes (.*)", metrics, re.M)[1]))
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0] > 0


@pytest.mark.parametrize("other", [fresh_model(), "no model at all"], ids=["sound", "unreadable"])
def test_a_deleted_model_is_gone_though_another_job_came_from_it(team, other):
    files = {"model": ("merger-plans.onnxtxt", fresh_model() + "# the private text")}
    first = team.finished(team.submit(files=files, emit="tensor"))["id"]
    second = team.finished(team.submit(other, emit="tensor", **{"from": first}))
    assert [file["role"] for file in second["files"]] == ["model"]
    team.http.delete(f"/v1/jobs/{first}").raise_for_status()
    assert team.http.get(f"/v1/jobs/{second['id']}/files/1").status_code == 404
    assert not stored_anywhere(team, b"the private text")
    assert not stored_anywhere(team, b"merger-plans")


@pytest.mark.parametrize("deleted_first", [True, False])
def test_a_deleted_model_is_gone_though_a_cancelled_job_never_read_it(team, deleted_first):
    files = {"model": ("takeover.onnxtxt", fresh_model() + "# the unread text")}
    first = team.finished(team.submit(files=files, emit="tensor"))["id"]
    blocker, _ = start_frozen(team)
    second = team.submit(fresh_model(), emit="tensor", **{"from": first})
    steps = [("DELETE", f"/v1/jobs/{first}"), ("POST", f"/v1/jobs/{second}/cancel")]
    for step in steps if deleted_first else reversed(steps):
        assert [file["role"] for file in team.job(second)["files"]] == ["model", "original"]
        team.http.request(*step).raise_for_status()
    assert [file["role"] for file in team.job(second)["files"]] == ["model"]
    assert not stored_anywhere(team, b"the unread text")
    assert not stored_anywhere(team, b"takeover")
    team.http.delete(f"/v1/jobs/{blocker}")


def test_a_job_keeps_only_the_data_that_its_model_names(team):
    model = onnx.parser.parse_model(HEADER + "g (float[3] x) => (float[3] z) { z = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[3])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights/w.bin")
    files = [("model", model.SerializeToString()), ("data", ("pay.csv", "ann,1000000"))]
    blocker, _ = start_frozen(team)
    id = team.submit(files=[*files, ("data", ("w.bin", np.ones(3, "f").tobytes()))], emit="tensor")
    sent = team.http.post(f"/v1/jobs/{id}/share").json()["files"]
    assert team.http.get(sent[1]["url"], headers=bearer(BOB)).status_code == 404
    assert "pay.csv" not in team.http.get(f"/v1/jobs/{id}", headers=bearer(BOB)).text

    team.http.delete(f"/v1/jobs/{blocker}")
    assert team.finished(id)["files"] == [sent[0], sent[2]]
    statuses = [team.http.get(each["url"], headers=bearer(BOB)).status_code for each in sent]
    assert statuses == [200, 404, 200]
    wait_until(lambda: not any(b"ann,1000000" in each for each in blobs(team)))
    assert team.http.get(f"/v1/jobs/{id}/artifacts/fused").status_code == 200


def blobs(server):
    for path in (server.data_dir / "blobs").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield path.read_bytes()


def test_files_are_sent_ahead_in_pieces_and_named_by_their_digests(team):
    model = fresh_model().encode() + b"# sent in pieces"
    pieces = {hashlib.sha256(each).hexdigest(): each for each in (model[:40], model[40:])}
    whole = hashlib.sha256(model).hexdigest()

    def missing(*digests, **arguments):
        offer = {"files": [{"sha256": each} for each in digests]}
        return team.http.post("/v1/uploads", json=offer, **arguments).json()["missing"]

    def submit(text, **arguments):
        files = {"model": ("m.onnxtxt", text, "application/vnd.onnxkiln.sha256")}
        return team.http.post("/v1/compile?emit=tensor", files=files, **arguments)

    assert submit(" ".join(pieces)).status_code == 409
    assert submit("no digest").status_code == 400
    assert team.http.put(f"/v1/uploads/{whole}", content=b"other bytes").status_code == 400
    for digest, piece in pieces.items():
        team.http.put(f"/v1/uploads/{digest}", content=piece).raise_for_status()
    assert missing(whole, *pieces) == [whole]
    first = submit("\n".join(pieces)).raise_for_status()
    assert missing(whole, *pieces) == list(pieces)
    again = submit(whole)
    assert (
        again.content == first.content and team.http.get(again.headers["Location"]).json()["cached"]
    )
    assert missing(whole, headers=bearer(BOB)) == [whole]
    assert submit(whole, headers=bearer(BOB)).status_code == 409
    for reply in (first, again):
        team.http.delete(reply.headers["Location"])
    assert not stored_anywhere(team, b"sent in pieces")
    too_large = {"files": [{"sha256": whole, "size": 1 << 40}]}
    assert team.http.post("/v1/uploads", json=too_large).status_code == 413
