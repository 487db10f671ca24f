"""The CPUs that we generate code for, the sets of them that one library serves, and platforms."""

from onnxkiln.target.cpus import CACHE_LINE, Cpu
from onnxkiln.target.platforms import PLATFORMS, Platform, host_platform
from onnxkiln.target.targets import LEVELS, PREPARED_TARGETS, TARGET_NAMES, Target, resolve_target
from onnxkiln.target.tuning import Tuning

__all__ = [
    "CACHE_LINE",
    "LEVELS",
    "PLATFORMS",
    "PREPARED_TARGETS",
    "TARGET_NAMES",
    "Cpu",
    "Platform",
    "Target",
    "Tuning",
    "host_platform",
    "resolve_target",
]
