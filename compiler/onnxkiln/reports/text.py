"""Reports as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from onnxkiln.diagnostics.report import printable

_NODES_SHOWN = 3
# A kernel that does fewer operations than this for each byte it moves is bound by memory.
_COMPUTE_BOUND = 1


def format_report(name: str, report: Mapping[str, Any]) -> str:
    lines = _FORMATTERS[name](report)
    return "\n".join(map(printable, lines))


def describe_divergence(first: Mapping[str, Any]) -> str:
    """A report's `first_divergence`, as in `Greater 'g': mask[0, 3] is False, not True`."""
    node = f"{first['op_type']} '{first['node']}'"
    if not (element := first.get("element")):
        return f"{node}: {first['problem']}" if first.get("problem") else node
    values = (element["actual"], element["expected"])
    ours, theirs = (f"{each:.7g}" if isinstance(each, float) else repr(each) for each in values)
    return f"{node}: {first['output']}{element['position'] or ''} is {ours}, not {theirs}"


def _precision_lines(report: Mapping[str, Any]) -> Iterator[str]:
    counts = Counter(node["precision"] for node in report["nodes"])
    listed = ", ".join(f"{count} in {precision}" for precision, count in counts.most_common())
    speed = f"{report['speedup']:.2f} times as fast as f32" if report["speedup"] else "not timed"
    yield f"precision: {report['reason'] or speed}; nodes with products: {listed or 'none'}"
    samples = report["samples"]
    yield f"  chosen on {samples['chosen_on']} samples, and checked on {samples['checked_on']} more"
    for output in report["outputs"]:
        measure = "relative error" if output["measure"] == "relative_l2" else "share that differs"
        error = f"{output['error']:.2g} (tolerance {report['tolerance']:g})"
        yield f"  {output['name']}: {measure} {error}"
    if not report["reason"]:
        yield f"  {'precision':9} {'share of error':>14}  node"
        for node in report["nodes"]:
            name = node["name"] + " (pinned)" * node["pinned"]
            yield f"  {node['precision']:9} {node['error_share']:14.1%}  {name}"


def _profile_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"profile: {report['seconds'] * 1e3:.4g} ms a run, by the medians of {report['runs']}"
    yield f"{'ms':>10} {'share':>6} {'rate':>15}  kernel"
    for kernel in report["kernels"]:
        if kernel["flops"] > _COMPUTE_BOUND * kernel["bytes"]:
            rate = f"{kernel['gflops']:.1f} GFLOP/s"
        else:
            rate = f"{kernel['gbytes_per_second']:.1f} GB/s   "
        nodes = ", ".join(kernel["nodes"][:_NODES_SHOWN])
        if (hidden := len(kernel["nodes"]) - _NODES_SHOWN) > 0:
            nodes += f" and {hidden} more"
        figures = f"{kernel['seconds'] * 1e3:10.4f} {kernel['share']:6.1%} {rate:>15}"
        yield f"{figures}  {kernel['label']}: {nodes}".removesuffix(": ")
        for source in kernel.get("sources", ())[:_NODES_SHOWN]:
            yield f"{'':{len(figures)}}    {source}"


def _verify_lines(report: Mapping[str, Any]) -> Iterator[str]:
    if not (report["passed"] or report["outputs"]):
        yield f"verify: FAILED: {report['problem']}"
        return
    verdict = "matches" if report["passed"] else "DIFFERS from"
    samples = f"{count} samples of " if (count := report.get("samples", 1)) > 1 else ""
    yield f"verify: {verdict} {report['reference']} on {samples}{report['inputs']} inputs"
    for output in report["outputs"]:
        errors = []
        if output["relative_error"] is not None:
            tolerance = output.get("tolerance", report["tolerance"])
            errors.append(
                f"relative error {output['relative_error']:.2g} (tolerance {tolerance:g})"
            )
            errors.append(f"largest difference {output['max_abs_error']:.2g}")
        if output["problem"]:
            errors.append(output["problem"])
        if errors and samples:
            errors.append(f"worst in '{output['sample']}'")
        yield f"  {output['name']}: {', '.join(errors) or 'equal'}"
    if first := report["first_divergence"]:
        yield f"  the first node that diverges is {describe_divergence(first)}"
    if note := report.get("note"):
        yield f"  note: {note}"


_FORMATTERS = {"precision": _precision_lines, "profile": _profile_lines, "verify": _verify_lines}
