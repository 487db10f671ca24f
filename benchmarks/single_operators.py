"""Single operators of kinds that the large models hardly use, beside ONNX Runtime."""

from collections.abc import Iterator

import numpy as np
import onnx

from engines import Feeds
from measuring import milliseconds, print_heading, print_row, speedup
from workbench import Workbench

rng = np.random.default_rng(0)


def _normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _cases() -> Iterator[tuple[str, str, Feeds, Feeds]]:
    """A name, the nodes that give `y`, their inputs and their weights."""
    for filters in (2, 4, 8, 24):
        groups = 96 // filters
        nodes = f"""a = Conv(x, pointwise) b = Relu(a)
            c = Conv<group = {groups}, pads = [1, 1, 1, 1]>(b, w) d = Relu(c)
            e = Conv(d, narrowing) y = GlobalAveragePool(e)"""
        weights = {"pointwise": _normal(96, 8, 1, 1), "narrowing": _normal(16, 96, 1, 1)}
        weights["w"] = _normal(96, filters, 3, 3)
        yield f"groups of {filters} filters", nodes, {"x": _normal(1, 8, 56, 56)}, weights
        nodes = f"y = Conv<group = {groups}, pads = [1, 1, 1, 1]>(x, w)"
        feeds = {"x": _normal(1, 96, 56, 56)}
        yield f"those groups of {filters} alone", nodes, feeds, {"w": weights["w"]}
    nodes = "a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) y = Relu(a)"
    yield "a 3x3 stem alone", nodes, {"x": _normal(1, 3, 224, 224)}, {"w": _normal(32, 3, 3, 3)}
    nodes = """a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) b = Relu(a)
        y = GlobalAveragePool(b)"""
    yield "a 3x3 stem, pooled", nodes, {"x": _normal(1, 3, 224, 224)}, {"w": _normal(32, 3, 3, 3)}
    for name, layer, channels, w, side in (
        ("3 filters", "Conv<pads = [1, 1, 1, 1]>", 64, _normal(3, 64, 3, 3), 128),
        ("3 transposed filters", "ConvTranspose<strides = [2, 2]>", 128, _normal(128, 3, 3, 3), 44),
        ("7x7 depthwise", "Conv<group = 512, pads = [3, 3, 3, 3]>", 512, _normal(512, 1, 7, 7), 14),
        ("12 channels to 24", "Conv", 12, _normal(24, 12, 1, 1), 200),
    ):
        nodes = f"a = Conv(x, pointwise) b = Relu(a) c = {layer}(b, w) y = GlobalAveragePool(c)"
        weights = {"pointwise": _normal(channels, 8, 1, 1), "w": w}
        yield name, nodes, {"x": _normal(1, 8, side, side)}, weights
    feeds = {"x": _normal(2000, 128), "u": _normal(8000, 128)}
    feeds["i"] = rng.integers(0, 2000, (8000, 128))
    yield "ScatterElements", 'y = ScatterElements<axis = 0, reduction = "add">(x, i, u)', feeds, {}
    yield "Pow in f64", "y = Pow(x, p)", {"x": rng.random(100_000), "p": rng.random(100_000)}, {}


def kernels(bench: Workbench) -> None:
    print_heading("Single operators", "case", "threads", "ours, ms", "x ONNX Runtime")
    for name, nodes, feeds, weights in _cases():
        path = bench.scratch / name / "model.onnx"
        path.parent.mkdir()
        onnx.save(_model(nodes, feeds, weights), path)
        for threads in bench.threads:
            times = bench.race(str(path.parent), feeds, threads)
            print_row(name, threads, milliseconds(times["ours"]), speedup(times, "ort"))


def _model(nodes: str, feeds: Feeds, weights: Feeds) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} g () => (y) {{ {nodes} }}")
    for name, x in feeds.items():
        type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, type, x.shape))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model
