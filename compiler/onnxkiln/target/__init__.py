"""The CPUs that we generate code for, and the sets of them that one library can serve."""

from onnxkiln.target.cpus import CACHE_LINE, Cpu
from onnxkiln.target.targets import LEVELS, TARGET_NAMES, Target, resolve_target
from onnxkiln.target.tuning import Tuning

__all__ = ["CACHE_LINE", "LEVELS", "TARGET_NAMES", "Cpu", "Target", "Tuning", "resolve_target"]
