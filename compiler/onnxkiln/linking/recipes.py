"""How zig builds the runtime for each platform, and which of its libraries a link takes."""

from __future__ import annotations

from onnxkiln.basics.records import record
from onnxkiln.target import Target

_C_FLAGS = (
    *("-std=gnu11", "-DKILN_BUILDING", "-DNDEBUG", "-O2", "-g0"),
    *("-Wall", "-Wextra", "-Werror", "-fvisibility=hidden", "-fno-sanitize=all"),
)
_ARCH_FLAGS = {
    "x86_64": ("-mcpu=baseline", "-fPIC"),
    # Outlined atomics would bring in all of zig's compiler runtime, whose libm is slower.
    "aarch64": ("-mcpu=baseline", "-fPIC", "-mno-outline-atomics"),
    "wasm32": ("-mcpu=baseline",),
}
_UCRT_PARTS = ("convert", "environment", "heap", "locale", "math", "private", "runtime", "stdio")


@record
class Recipe:
    system: str  # as zig spells it, after the architecture
    sources: tuple[str, ...]  # in runtime/c/system
    # In the order of the link. The compiler's own is a last resort for helpers that LLVM may call.
    libraries: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ("-shared",)  # of a link for which zig makes those libraries
    c_flags: tuple[str, ...] = ("-D_GNU_SOURCE",)
    files: str = "posix_files.c"  # in runtime/c/weights


_RECIPES = {
    "linux": Recipe(
        "linux-gnu.2.17",
        ("posix.c", "linux.c", "glibc.c"),
        ("libm.so.6", "libc.so.6", "libpthread.so.0", "libld.so", "libcompiler_rt.a"),
    ),
    "linux-musl": Recipe(
        "linux-musl",
        ("posix.c", "linux.c", "portable.c"),
        ("libc.so", "libcompiler_rt.a"),
        ("-shared", "-dynamic"),
    ),
    "macos": Recipe(
        "macos.11.0",
        ("posix.c", "macos.c", "portable.c"),
        c_flags=("-D_FORTIFY_SOURCE=0", "-Wno-deprecated-declarations"),
    ),
    "windows": Recipe(
        "windows-gnu",
        ("windows.c", "windows_start.c"),
        (
            *("kernel32.lib", "api-ms-win-core-synch-l1-2-0.lib"),
            *(f"api-ms-win-crt-{part}-l1-1-0.lib" for part in (*_UCRT_PARTS, "string")),
        ),
        c_flags=("-D__USE_MINGW_ANSI_STDIO=0",),
        files="windows_files.c",
    ),
    "wasm32": Recipe(
        "wasi",
        ("webassembly.c",),
        ("crt1-reactor.o", "libc.a", "libzigc.a", "libcompiler_rt.a"),
        ("-mexec-model=reactor",),
        files="webassembly_files.c",
    ),
}


def recipe_for(target: Target) -> Recipe:
    return _RECIPES[target.platform.name]


def zig_target(target: Target) -> str:
    return f"{target.arch}-{recipe_for(target).system}"


def c_compiler(target: Target) -> list[str]:
    """Zig's arguments, up to the files."""
    flags = (*_C_FLAGS, *_ARCH_FLAGS[target.arch], *recipe_for(target).c_flags)
    return ["cc", "-target", zig_target(target), *flags]
