"""`accelerate`: ONNX Runtime's own sessions run compiled code, as a custom operator.

The class is changed in place, so that it does not matter how or when a package imported it. Where
it makes its native session, it is handed the small model of `emit=onnxruntime` and keeps all else.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxkiln.basics.plain_sessions import IS_PLAIN, plain_session
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.driver.options import Options
from onnxkiln.keywords import compile_keywords
from onnxkiln.library_cache import Source
from onnxkiln.runtime.loader import Model
from onnxkiln.session_options import config_entry, load_with_options

_OPT_OUT_ENTRY = "onnxkiln.accelerate"
_STATE = "_onnxkiln"  # the attribute of a session that runs compiled code
# The second is in every list of available providers, and runs only operators of its own.
_CPU_PROVIDERS = ("CPUExecutionProvider", "AzureExecutionProvider")
_SIZES_DIFFER = "compile with `shape="  # in the message for two sizes of one named dimension
_UNKNOWN_INPUT = re.compile("invalid (feed )?input name", re.IGNORECASE)

_options: dict[str, Any] = {}


def accelerate(*, server: str | None = None, token: str | None = None, **options: Any) -> None:
    """Makes every later `onnxruntime.InferenceSession` in this process run compiled code.

    `options` are those of `onnxkiln.compile`, and replace those of an earlier call. With `server`,
    models are compiled there. A session that cannot be served runs as before, with a warning.
    """
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    if unknown := options.keys() - compile_keywords(options).keys():
        raise ValueError(f"there is no option `{min(unknown)}`")
    for kind in (Options, LimitSettings):  # so that a wrong value is refused now
        kind(**{name: value for name, value in options.items() if name in kind.model_fields})
    _options.clear()
    _options.update(options, emit="onnxruntime", server=server, token=token)
    for name, wrapper in _WRAPPERS.items():
        if not hasattr(method := getattr(InferenceSession, name), _STATE):
            setattr(InferenceSession, name, _wrapping(method, wrapper))


def _wrapping(method: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(session: Any, *arguments: Any, **keywords: Any) -> Any:
        return wrapper(method, session, *arguments, **keywords)

    setattr(wrapped, _STATE, True)
    return wrapped


@dataclass
class _Accelerated:
    model: Model
    name: str
    overridable: list[str]
    original: str | bytes
    options: Any
    has_warned: bool = field(default=False, init=False)

    @cached_property
    def plain(self) -> Any:
        """For the few runs that only ONNX Runtime can do."""
        return plain_session(self.original, self.options)


def _create(create: Any, session: Any, providers: Any, *arguments: Any, **keywords: Any) -> None:
    original = session._model_path, session._model_bytes, session._sess_options
    vars(session).pop(_STATE, None)
    if IS_PLAIN.get() or config_entry(session._sess_options, _OPT_OUT_ENTRY) == "0":
        create(session, providers, *arguments, **keywords)
        return
    try:
        accelerated = _substitute(session, providers)
        create(session, providers, *arguments, **keywords)
    except Exception as error:
        reason = _reason(error)
    else:
        setattr(session, _STATE, accelerated)
        return
    finally:  # packages copy the model from its path, and `set_providers` starts from it again
        session._model_path, session._model_bytes = original[:2]
    session._sess_options = original[2]
    create(session, providers, *arguments, **keywords)
    _warn(f"{session._model_path or 'a model'} runs on ONNX Runtime alone: {reason}", depth=5)


def _substitute(session: Any, providers: Any) -> _Accelerated:
    """Gives the session the small model, and its options the library."""
    import onnxruntime

    options = session._sess_options
    for provider in providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) not in _CPU_PROVIDERS:
            raise ValueError(f"the session asks for {name}")
    if getattr(options, "has_providers", bool)():
        raise ValueError("the session's options hold a provider")
    if options and options.optimized_model_filepath:
        raise ValueError("the session is to save its optimised model")
    original = session._model_path or session._model_bytes
    source = Source(original, _options)
    _keep_sizes_that_apply(source)
    model, small_model = load_with_options(source, options)
    session._sess_options = options or onnxruntime.SessionOptions()
    session._sess_options.register_custom_ops_library(model._library.name)
    session._model_path, session._model_bytes = None, small_model
    return _Accelerated(model, source.name, source.outline.overridable, original, options)


def _keep_sizes_that_apply(source: Source) -> None:
    """One `shape` or `dim` serves all of a program's models, each of which has its own names."""
    given = Options.model_validate({name: source.options.get(name) for name in ("shape", "dim")})
    inputs = source.outline.denotations.keys()
    shapes = {name: sizes for name, sizes in given.input_shapes.items() if name in inputs}
    names = {
        size for name in inputs for size in (*source.outline.sizes[name], *shapes.get(name, ()))
    }
    source.options["shape"] = shapes
    source.options["dim"] = {name: size for name, size in given.dim_sizes.items() if name in names}


def _run(
    run: Any,
    session: Any,
    output_names: Any,
    input_feed: Mapping[str, Any],
    run_options: Any = None,
) -> Any:
    accelerated: _Accelerated | None = getattr(session, _STATE, None)
    if accelerated is None:
        return run(session, output_names, input_feed, run_options)
    try:
        if run_options is None:
            return run(session, output_names, input_feed)
        # ONNX Runtime looks at `terminate` between nodes, and now there is only one.
        with accelerated.model._cancelled_when(lambda: bool(run_options.terminate)):
            return run(session, output_names, input_feed, run_options)
    except Exception as error:
        # It lets a run override some initializers, and does not hold inputs to their sizes' names.
        if _SIZES_DIFFER in str(error):
            reason = str(error).rpartition("Status Message: ")[2]
        elif accelerated.overridable and _UNKNOWN_INPUT.search(str(error)):
            reason = "it overrides an initializer"
        else:
            raise
    outputs = accelerated.plain.run(output_names, input_feed, run_options)
    if not accelerated.has_warned:
        accelerated.has_warned = True
        _warn(f"some runs of {accelerated.name} are left to ONNX Runtime: {reason}", depth=4)
    return outputs


def _overridable_initializers(own: Any, session: Any) -> Any:
    accelerated: _Accelerated | None = getattr(session, _STATE, None)
    return own(accelerated.plain if accelerated and accelerated.overridable else session)


def _reason(error: Exception) -> str:
    if isinstance(error, CompileError):
        first = next(each for each in error.diagnostics if each.severity == "error")
        return first.message + (f" ({first.help})" if first.help else "")
    return str(error) or type(error).__name__


def _warn(message: str, depth: int) -> None:
    warnings.warn(f"onnxkiln: {message}", RuntimeWarning, stacklevel=depth)


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "_create_inference_session": _create,
    "run": _run,
    "get_overridable_initializers": _overridable_initializers,
}
