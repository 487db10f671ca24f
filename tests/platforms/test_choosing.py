"""The options that choose a platform, and what they refuse."""

import json
import shutil
import sys
import zipfile
from dataclasses import replace

import pytest

import onnxkiln
from onnxkiln.linking.toolchain import link_inputs
from onnxkiln.target import PLATFORMS, resolve_target
from support.command_line import EXAMPLE
from support.libraries import run_program
from support.server import Server, wait_until

MAGIC = {".dll": b"MZ", ".dylib": b"\xcf\xfa\xed\xfe", ".so": b"\x7fELF", ".wasm": b"\0asm"}
CHOICES = {
    ".dll": {"platform": "windows"},
    ".dylib": {"platform": "macos", "target": "aarch64"},
    ".so": {"platform": "linux-musl"},
    ".wasm": {"target": "wasm32"},
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"platform": "android"}, "unknown platform 'android'; choose one of linux, linux-musl"),
        ({"platform": "windows", "target": "aarch64"}, "no windows library for aarch64"),
        ({"platform": "linux", "target": "wasm32"}, "wasm32 takes no platform"),
        ({"platform": "windows", "emit": "obj"}, "no `obj` for windows"),
        ({"target": "wasm32", "emit": "wheel"}, "no `wheel` for wasm32"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(options, message):
    with pytest.raises((ValueError, onnxkiln.CompileError), match=message):
        onnxkiln.compile(EXAMPLE, **options)


def test_a_library_too_large_for_its_platform_is_refused(monkeypatch):
    monkeypatch.setitem(PLATFORMS, "windows", replace(PLATFORMS["windows"], largest_library=1000))
    with pytest.raises(onnxkiln.CompileError, match="one for windows can take"):
        onnxkiln.compile(EXAMPLE, platform="windows", target="x86-64-v3")


def test_a_dump_compiles_for_any_platform_of_its_target(tmp_path):
    onnxkiln.compile(EXAMPLE, target="aarch64", emit="loops").save(dump := tmp_path / "dump")
    onnxkiln.compile(dump, platform="macos").save(tmp_path / "library")
    assert (tmp_path / "library").read_bytes().startswith(MAGIC[".dylib"])
    with pytest.raises(onnxkiln.CompileError, match="no windows library for aarch64"):
        onnxkiln.compile(dump, platform="windows")


def test_a_profile_for_another_platform_is_a_warning():
    artifact = onnxkiln.compile(EXAMPLE, platform="linux-musl", target="x86-64-v3", profile=True)
    (warning,) = artifact.diagnostics
    assert "cannot run code for x86-64-v3 on linux-musl" in warning.message


@pytest.mark.parametrize(
    ("name", "tag", "file"),
    [("windows", "win_amd64", "model.dll"), ("macos", "macosx_11_0_x86_64", "model.dylib")],
)
def test_a_wheel_is_for_its_platform(tmp_path, name, tag, file):
    onnxkiln.compile(EXAMPLE, platform=name, target="x86-64-v3", emit="wheel").save(tmp_path)
    (wheel,) = tmp_path.glob(f"*-{tag}.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert f"classifier/{file}" in archive.namelist()


@pytest.mark.parametrize("extension", CHOICES)
def test_a_folder_may_have_any_name(extension, tmp_path):
    (folder := tmp_path / '100% @ "é"').mkdir()
    flags = [f"--{name}={value}" for name, value in CHOICES[extension].items()]
    run_program(
        sys.executable,
        "-m",
        "onnxkiln.cli",
        "compile",
        "-q",
        EXAMPLE,
        *flags,
        "-o",
        folder / "model",
    )
    assert (folder / "model").read_bytes().startswith(MAGIC[extension])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its cache lacks macOS on x86-64."""
    top = tmp_path_factory.mktemp("server")
    for options in ({}, *CHOICES.values()):
        folder = link_inputs(resolve_target(options.get("target"), options.get("platform"))).folder
        shutil.copytree(folder, top / "cache" / folder.name)
    with Server(top / "data", workers=1, cache_dir=top / "cache") as running:
        yield running


def test_a_platform_is_prepared_when_a_job_first_needs_it(server):
    id = server.submit(EXAMPLE.read_bytes(), platform="macos", target="x86-64-v3")
    wait_until(lambda: server.job(id)["stage"] == "preparing macos")
    assert server.finished(id)["status"] == "succeeded"
    prepared = [each["platform"] for each in server.logs("the linker is ready")]
    assert set(prepared) - {"linux"} == {"macos"}


@pytest.mark.parametrize("extension", CHOICES)
def test_a_confined_job_links_the_same_bytes(server, tmp_path, extension):
    options, files = CHOICES[extension], {"model": (EXAMPLE.name, EXAMPLE.read_bytes())}
    reply = server.http.post("/v1/compile", files=files, params=options)
    assert reply.content.startswith(MAGIC[extension]), reply.text
    assert f'"classifier{extension}"' in reply.headers["content-disposition"]
    onnxkiln.compile(EXAMPLE, **options).save(tmp_path / "here")
    assert reply.content == (tmp_path / "here").read_bytes()

    job = reply.headers["location"]
    assert ("obj" in server.http.get(job).json()["artifacts"]) == (extension == ".so")
    (tmp_path / "bundle").write_bytes(server.http.get(f"{job}/artifacts/bundle").content)
    with zipfile.ZipFile(tmp_path / "bundle") as bundle:
        assert bundle.read(f"model{extension}") == reply.content
        assert json.loads(bundle.read("manifest.json"))["platform"] == options.get("platform")


def test_the_listing_says_that_macos_has_not_been_run(server):
    targets = {each["name"]: each["platforms"] for each in server.http.get("/v1/targets").json()}
    assert [each["name"] for each in targets["x86-64"]] == list(PLATFORMS)
    assert [each["name"] for each in targets["aarch64"]] == ["linux", "linux-musl", "macos"]
    assert targets["wasm32"] == []
    (untested,) = (each for each in targets["x86-64"] if not each["tested"])
    assert untested["name"] == "macos" and "has not been run" in untested["note"]
