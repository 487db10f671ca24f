"""Stored files that something else deletes or changes. What can be made again, is."""

import hashlib
import io
import os
import zipfile

import httpx
import pytest

from support.server_jobs import codes, fresh_model, start_frozen


def stored(server, content):
    (path,) = (
        path
        for path in (server.data_dir / "blobs").iterdir()
        if path.stat().st_size == len(content) and path.read_bytes() == content
    )
    return path


def delete(path):
    path.unlink()


def overwrite(path):
    path.write_bytes(path.read_bytes()[::-1])


def rot(path):
    """As a failing disk would, with no sign but the bytes."""
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [delete, overwrite])
def test_a_product_is_made_again(server, damage):
    model = fresh_model()
    first = server.http.post("/v1/compile?emit=tensor", content=model).raise_for_status()
    damage(stored(server, first.content))
    again = server.http.post("/v1/compile?emit=tensor", content=model)
    assert (again.status_code, again.content) == (200, first.content)

    for route in ("artifacts/tensor", "artifacts/inferred", "graph"):
        url = f"{first.headers['Location']}/{route}"
        whole = server.http.get(url).raise_for_status().content
        damage(stored(server, whole))
        part = server.http.get(url, headers={"Range": "bytes=0-9"})
        assert (part.status_code, part.content) == (206, whole[:10])
        assert part.headers["ETag"] == f'"{hashlib.sha256(whole).hexdigest()}"'


def test_a_download_of_silently_changed_bytes_breaks_off_and_the_next_is_right(server):
    first = server.http.post("/v1/compile?emit=tensor", content=fresh_model()).raise_for_status()
    rot(stored(server, first.content))
    url = f"{first.headers['Location']}/artifacts/tensor"
    with pytest.raises(httpx.RemoteProtocolError):
        server.http.get(url)
    assert server.http.get(url).content == first.content


@pytest.mark.parametrize(("damage", "emit"), [(delete, "imported"), (overwrite, "inferred")])
def test_an_upload_is_repaired_by_sending_it_again(server, damage, emit):
    model = fresh_model().encode()
    id = server.finished(server.submit(model, emit="inferred"))["id"]
    damage(stored(server, model))
    for route in ("model", "artifacts/tensor"):
        reply = server.http.get(f"/v1/jobs/{id}/{route}")
        assert reply.status_code == 404 and "Send its files again" in reply.json()["detail"]
    assert server.finished(server.submit(model, emit=emit))["status"] == "succeeded"
    assert server.http.get(f"/v1/jobs/{id}/model").content == model


def test_a_changed_upload_is_never_compiled(server):
    blocker, _ = start_frozen(server)
    model = fresh_model().encode()
    id = server.submit(model, emit="tensor")
    rot(stored(server, model))
    server.http.delete(f"/v1/jobs/{blocker}")
    job = server.finished(id)
    assert codes(job) == ["internal-error"] and "again" in job["diagnostics"][0]["help"]
    assert server.finished(server.submit(model, emit="tensor"))["status"] == "succeeded"


def test_a_bundle_is_made_from_the_library_even_while_every_worker_is_busy(server):
    model, options = fresh_model(), {"tag": "mine", "profile": True}
    job = server.finished(server.submit(model, **options))
    blocker, _ = start_frozen(server, emit="so")
    reply = server.http.get(f"/v1/jobs/{job['id']}/artifacts/bundle").raise_for_status()
    server.http.delete(f"/v1/jobs/{blocker}")
    library = server.http.get(job["artifacts"]["so"]["url"]).content
    assert zipfile.ZipFile(io.BytesIO(reply.content)).read("model.so") == library
    assert server.job(job["id"])["artifacts"]["bundle"]["size"] == len(reply.content)
    compiled = server.http.post("/v1/compile", content=model, params={"emit": "bundle", **options})
    assert reply.content == compiled.content
