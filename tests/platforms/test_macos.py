"""Nothing here can run a library for macOS, so LLVM's tools read it."""

import hashlib
import re
import struct

import pytest

import onnxkiln
from onnxkiln.linking.exports import TAGGED_FUNCTIONS
from support.libraries import model_text, run_program
from support.platforms import unpack
from support.programs import require_program

MODEL = model_text("""g (float[N, 64] x) => (double[N, 64] y) <int64[2] size = {64, 64}> {
    w = ConstantOfShape <value = float[1] {2}> (size)
    p = MatMul(x, w)
    d = Cast <to = 11> (p)
    y = Sin(d)
}""")
PLUMBING = {
    *("__error", "_tlv_bootstrap", "dyld_stub_binder", "__cxa_atexit"),  # errno, threads, exit
    *("bzero", "__bzero", "memcmp"),  # where for Linux LLVM chooses memset and bcmp
    "sysctlbyname",  # for AVX-512
}


def llvm(tool, *arguments):
    return run_program(require_program(f"llvm-{tool}-19"), *arguments)


def names(listing):
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.fixture(scope="module", params=["x86-64", "aarch64"])
def target(request):
    return request.param


@pytest.fixture(scope="module")
def library(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("macos")
    return unpack(folder, MODEL, platform="macos", target=target, tag="mine") / "model.dylib"


@pytest.fixture(scope="module")
def on_musl(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("musl")
    return unpack(folder, MODEL, platform="linux-musl", target=target, tag="mine") / "model.so"


def test_it_exports_what_a_linux_library_does(library, on_musl):
    trie = llvm("objdump", "--macho", "--exports-trie", library)
    exported = set(re.findall(r"^0x\w+\s+_(\w+)", trie, re.MULTILINE))
    assert {f"{name}_mine" for name in TAGGED_FUNCTIONS} <= exported
    linkers_own = {"__dso_handle", "_mh_dylib_header"}
    assert exported - linkers_own == names(llvm("nm", "--dynamic", "--defined-only", on_musl))


def test_it_imports_only_what_the_musl_library_does(library, on_musl):
    used = llvm("objdump", "--macho", "--dylibs-used", library)
    assert re.findall(r"\t(\S+)", used) == ["@rpath/model.dylib", "/usr/lib/libSystem.B.dylib"]
    imported = {name.removeprefix("_") for name in names(llvm("nm", "--undefined-only", library))}
    assert {"pthread_create", "sin"} <= imported
    assert imported - PLUMBING <= names(llvm("nm", "--dynamic", "--undefined-only", on_musl))


def test_it_has_what_the_system_needs_to_start_it(library, target):
    headers = llvm("objdump", "--macho", "--private-headers", library)
    assert ("ARM64" if target == "aarch64" else "X86_64") in headers
    assert "MH_HAS_TLV_DESCRIPTORS" in headers and "S_MOD_INIT_FUNC_POINTERS" in headers
    assert "minos 11.0" in headers
    (variables,) = re.findall(r"sectname __thread_vars\n.*\n\s+addr (\w+)", headers)
    assert int(variables, 16) % 8 == 0
    (weights,) = re.findall(r"(\w+) \w _kiln_weights", llvm("nm", library))
    assert int(weights, 16) % 64 == 0


@pytest.mark.parametrize("target", ["aarch64"], indirect=True)  # Intel's need none
def test_its_signature_covers_every_page(library):
    headers, content = (
        llvm("objdump", "--macho", "--private-headers", library),
        library.read_bytes(),
    )
    ((start, size),) = re.findall(r"LC_CODE_SIGNATURE\n.*\n.*dataoff (\d+)\n.*size (\d+)", headers)
    start = int(start)
    assert start + int(size) == len(content)
    magic, _, _, _, offset = struct.unpack_from(">5I", content, start)
    directory = content[start + offset :]
    kind, _, _, _, hashes, _, _, pages, limit, _, method, _, shift = struct.unpack_from(
        ">9I4B", directory
    )
    assert (magic, kind, limit, method) == (0xFADE0CC0, 0xFADE0C02, start, 2)  # 2 is SHA-256
    signed = content[:limit]
    digests = (hashlib.sha256(signed[at : at + 2**shift]) for at in range(0, limit, 2**shift))
    assert directory[hashes : hashes + 32 * pages] == b"".join(each.digest() for each in digests)


def test_the_loader_here_says_what_it_is_for(library):
    with pytest.raises(onnxkiln.RunError, match="compiled for macOS, and this is Linux"):
        onnxkiln.load(library)
