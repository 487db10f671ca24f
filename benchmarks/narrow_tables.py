"""The tables for quantised, half-precision and language models."""

import runpy
import statistics
from pathlib import Path

import numpy as np

import engines
import onnxkiln
from engines import Feeds, Run
from measuring import milliseconds, print_heading, print_row, relative_error, require_error, speedup
from workbench import Workbench

NARROW = ("resnet50_qdq", "mobilenetv2_qdq", "minilm_int4", "minilm_f16")
BF16 = ("resnet50", "minilm", "dinov2", "whisper_encoder")
_LANGUAGE_MODEL = "smollm2_int4"


def _size_ratio(bench: Workbench, name: str) -> float:
    files = bench.model(name).parent.glob("model.onnx*")
    return bench.library(name).stat().st_size / sum(file.stat().st_size for file in files)


def _checked_errors(bench: Workbench, name: str, feeds: Feeds, runs: dict[str, Run]) -> list[str]:
    """Ours and the worse peer's, against the graph as it is written."""
    exact = engines.as_written(bench.model(name.removesuffix("_qoperator")))(feeds)
    ours, *peers = (relative_error(run(feeds), exact) for run in runs.values())
    require_error(name, ours, max(1.5 * max(peers), 5e-3 if name.endswith("f16") else 1e-3))
    return [f"{ours:.1e}", f"{max(peers):.1e}"]


def narrow(bench: Workbench) -> None:
    columns = "ours, ms", "ONNX Runtime", "OpenVINO", "x the faster", "size", "error", "theirs"
    print_heading("Narrow models", "model", "threads", *columns)
    for threads in bench.threads:
        ratios = {}
        for name in bench.chosen([*NARROW, "resnet50_qoperator", "regnet_qoperator"]):
            model, feeds = bench.model(name), bench.feeds(name)
            runs = {"ours": bench.ours(name, threads), "ort": engines.onnx_runtime(model, threads)}
            if name in NARROW:
                runs["openvino"] = engines.openvino(model, threads)
            errors, times = (
                _checked_errors(bench, name, feeds, runs),
                bench.time(feeds, threads, **runs),
            )
            ratios[name] = min(speedup(times, peer) for peer in list(runs)[1:])
            cells = [*map(milliseconds, times.values()), ""][:3]
            print_row(name, threads, *cells, ratios[name], _size_ratio(bench, name), *errors)
        if counted := [ratios[name] for name in bench.chosen(NARROW)]:
            mean = statistics.geometric_mean(counted)
            print_row("geometric mean of the first four", threads, "", "", "", mean, "", "", "")


def bf16(bench: Workbench) -> None:
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        return print("\nThis CPU has no bf16 products.")
    columns = "threads", "ours, ms", "OpenVINO", "x OpenVINO", "error", "theirs"
    print_heading("precision=bf16, beside OpenVINO's defaults", "model", *columns)
    for name in bench.chosen(BF16):
        for threads in bench.threads:
            runs = {
                "ours": bench.ours(name, threads, "--precision=bf16"),
                "openvino": engines.openvino(bench.model(name), threads, precision=None),
            }
            errors = _checked_errors(bench, name, bench.feeds(name), runs)
            times = bench.time(bench.feeds(name), threads, **runs)
            cells = *map(milliseconds, times.values()), speedup(times, "openvino")
            print_row(name, threads, *cells, *errors)
    return None


def _step(tokens: np.ndarray, past: int, caches: Feeds) -> Feeds:
    mask = np.ones((1, past + tokens.shape[1]), np.int64)
    return {"input_ids": tokens, "attention_mask": mask, **caches}


def _presents(caches: Feeds) -> Feeds:
    return {name.replace("past_key_values", "present"): each for name, each in caches.items()}


def language(bench: Workbench) -> None:
    if not bench.chosen([name := _LANGUAGE_MODEL]):
        return
    _check_greedy_tokens(bench)
    model, saved = bench.model(name), bench.feeds(name)
    saved = {key: array for key, array in saved.items() if key.startswith("past")}
    columns = "threads", "ours, ms", "ONNX Runtime", "x ONNX Runtime", "error", "theirs"
    print_heading(
        f"{name}, {_size_ratio(bench, name):.2f} times its model's size", "step", *columns
    )
    for past, count in ((128, 1), (2048, 1), (0, 128)):
        tokens = np.random.default_rng(0).integers(100, 900, (1, count))
        caches = {key: each.take(range(past), 2, mode="wrap") for key, each in saved.items()}
        for threads in bench.threads:
            library, feeds = (
                onnxkiln.load(bench.library(name), threads),
                _step(tokens, past, caches),
            )
            runs = {"ours": library.run, "ort": engines.onnx_runtime(model, threads)}
            errors = _checked_errors(bench, name, feeds, runs)
            races = {f"a token after {past}" if past else "a prompt of 128": (feeds, runs)}
            if past:
                room = {
                    key: np.pad(x, [(0, 0), (0, 0), (0, 64), (0, 0)]) for key, x in caches.items()
                }
                feeds, out = _step(tokens, past, room), _presents(room)
                bound = engines.onnx_runtime_bound(model, threads, feeds, out)
                runs = {
                    "ours": lambda feeds, run=library.run, out=out: run(feeds, out),
                    "ort": bound,
                }
                races["the same in place"] = feeds, runs
            for label, (feeds, runs) in races.items():
                times = bench.time(feeds, threads, **runs)
                cells = *map(milliseconds, times.values()), speedup(times, "ort")
                print_row(label, threads, *cells, *errors)


def _check_greedy_tokens(bench: Workbench) -> None:
    """The example's tokens on the f32 model must be ONNX Runtime's."""
    generate = runpy.run_path(Path(__file__).parents[1] / "examples/generate.py")["generate"]
    prompt, count = [1, 4093, 198, 4898, 314, 260, 6376, 4461, 47, 2, 198, 1, 520, 9531, 198], 48
    ours = list(generate(onnxkiln.load(bench.library("smollm2")), prompt, count))
    peer, theirs = engines.onnx_runtime(bench.model("smollm2"), 2), list(prompt)
    caches = {key: x[:, :, :0] for key, x in bench.feeds("smollm2").items() if x.ndim == 4}
    for _ in range(count):
        past = next(iter(caches.values())).shape[2]
        logits, *presents = peer(_step(np.array([theirs[past:]]), past, caches))
        caches = dict(zip(caches, presents, strict=True))
        theirs.append(int(logits[0, -1].argmax()))
    if prompt + ours != theirs:
        raise SystemExit(f"smollm2: the greedy tokens are {ours}, not {theirs[len(prompt) :]}")
    print(f"\nThe example's {count} greedy tokens are those of ONNX Runtime.")
