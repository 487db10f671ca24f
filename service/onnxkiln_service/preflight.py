"""The set-ups that are refused at the start, as they would serve people other than those meant."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from onnxkiln.basics.files import cache_folder
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.confinement import missing_mechanisms, program_files
from onnxkiln_service.settings import Settings, StartupError

_PREFIX = "ONNXKILN_"
# Those of the compiler, its libraries, the client and the examples for CI.
_OTHER_VARIABLES = (
    *("CACHE_DIR", "CPU", "MODEL_CACHE_BYTES", "THREADS", "TRACEBACK", "VERIFY_IR"),
    *("SERVER", "SOURCE", "TOKEN"),
)
KNOWN_VARIABLES = [_PREFIX + name.upper() for name in (*Settings.model_fields, *_OTHER_VARIABLES)]


def check_variables(environment: Mapping[str, str]) -> None:
    for name in sorted(name for name in environment if name.upper() not in KNOWN_VARIABLES):
        is_ours = name.upper().startswith(_PREFIX)
        meant = difflib.get_close_matches(name.upper(), KNOWN_VARIABLES, 1, 0.8 if is_ours else 0.9)
        if is_ours or meant:
            advice = f"did you mean {meant[0]}?" if meant else "correct it or unset it"
            raise StartupError(f"the variable {name} is not a setting; {advice}")


def check_access(settings: Settings, environment: Mapping[str, str]) -> None:
    if settings.has_tokens or settings.allow_anonymous:
        return
    given = {name.upper(): value for name, value in environment.items()}
    if given.get("ONNXKILN_TOKEN"):
        reason = "ONNXKILN_TOKEN is for clients, and a server would ignore it"
    elif "tokens" in settings.model_fields_set or given.keys() & {
        "ONNXKILN_TOKENS",
        "ONNXKILN_TOKENS_FILE",
    }:
        reason = "the tokens are set, but empty"
    elif not settings.on_loopback:
        reason = f"other machines could reach {settings.host}"
    else:
        return
    raise StartupError(
        f"{reason}: set `tokens` (ONNXKILN_TOKENS), "
        "or `allow_anonymous` (ONNXKILN_ALLOW_ANONYMOUS=true) to serve anyone"
    )


def check_confinement(settings: Settings) -> None:
    if not (missing := missing_mechanisms()):
        return
    if settings.needs_confinement:
        raise StartupError(
            f"this system gives no {' and no '.join(missing)}, so a malicious model could take "
            "over the server: use Linux 5.13 or later with Landlock enabled, or set "
            "`allow_unconfined` (ONNXKILN_ALLOW_UNCONFINED=true) if you trust every client"
        )
    log.warning("compiles are not fully confined", extra={"missing": missing})


def check_private_paths(settings: Settings) -> None:
    """Every compile may read the program and the linker's cache, so nothing private lies there."""
    shared = [path.resolve() for path in (*program_files(), cache_folder())]
    storage = urlsplit(settings.storage_url or "")
    private = {
        "data_dir": settings.data_dir,
        "tokens_file": settings.tokens_file,
        "storage_url": Path(unquote(storage.path)) if storage.scheme == "file" else None,
    }
    for setting, path in private.items():
        place = path.expanduser().resolve() if path else Path()
        if folder := next(filter(place.is_relative_to, shared), None):
            raise StartupError(
                f"`{setting}` lies in {folder}, which any model's compile can read: move it"
            )
