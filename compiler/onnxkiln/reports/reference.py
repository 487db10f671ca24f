"""The implementations that a library is compared with."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnxkiln.basics.plain_sessions import plain_session
from onnxkiln.reports.reference_model import ReferenceModel

Inputs: TypeAlias = Mapping[str, Any]
_Run: TypeAlias = Callable[[Inputs], Sequence[Any]]


class NoReference(Exception):
    """There is nothing to compare with; the message says why."""


class InputsRefused(NoReference):
    """The reference has loaded the model, but does not take these inputs."""


class Reference:
    """Runs the model as it is written, without optimising it."""

    def __init__(self, name: str, load: Callable[[Path], _Run], model: ReferenceModel) -> None:
        self.name, self.model, self._load = name, model, load
        self._outputs: Sequence[str] | None = None  # those that `_run` gives
        self._run: _Run | NoReference

    def run(self, outputs: Sequence[str], inputs: Inputs) -> list[Any]:
        """Raises NoReference."""
        if outputs != self._outputs:
            self._outputs, self._run = outputs, self._loaded(self.model.save(outputs))
        if isinstance(self._run, NoReference):
            raise self._run
        try:
            return list(self._run(inputs))
        except (MemoryError, OSError):
            raise
        except Exception as error:  # their errors have no common base
            raise InputsRefused(f"{self.name} cannot run the model: {_summary(error)}") from None

    def _loaded(self, path: Path) -> _Run | NoReference:
        try:
            return self._load(path)
        except NoReference as reason:
            return reason
        except (MemoryError, OSError):
            raise
        except Exception as error:
            return NoReference(f"{self.name} cannot load the model: {_summary(error)}")


def references(model: ReferenceModel) -> list[Reference]:
    """The better first. ONNX's own evaluator is slow, and knows no contributed operators."""
    evaluator = Reference(f"the reference evaluator of ONNX {onnx.__version__}", _evaluator, model)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        return [Reference("ONNX Runtime", _not_installed, model), evaluator]
    return [Reference(f"ONNX Runtime {onnxruntime.__version__}", _session, model), evaluator]


def _not_installed(path: Path) -> _Run:
    raise NoReference("ONNX Runtime is not installed (pip install 'onnxkiln[verify]')")


def _session(path: Path) -> _Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = plain_session(str(path), options)
    return lambda inputs: list(map(_as_we_give_it, session.run(None, dict(inputs))))


def _evaluator(path: Path) -> _Run:
    from onnx.reference import ReferenceEvaluator  # slow to import

    evaluator = ReferenceEvaluator(onnx.load(path))

    def run(inputs: Inputs) -> list[Any]:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return list(map(_as_we_give_it, evaluator.run(None, dict(inputs))))

    return run


def _as_we_give_it(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return value and list(map(_as_we_give_it, value))
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _summary(error: Exception) -> str:
    """The evaluator goes on to list every operator that it has."""
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
