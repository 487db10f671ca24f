"""Files as people send them, external data, and limits."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxkiln import frontend, ir
from onnxkiln.basics.limits import Limits
from support.elaboration import assert_same, errors, only_error, run, text_model, wording

TEXT = text_model("""
    g (float[N] x) => (float[N] y) <float[1] w = {2}> {  # déjà vu = {
        t = Mul (x, w)
        y = Neg (t)
    }""")
MODEL = onnx.parser.parse_model(TEXT)
BINARY = MODEL.SerializeToString()
X = np.float32([1, 2])


def serialized(model, form):
    return onnx.serialization.registry.get(form).serialize_proto(model)


FORMS = {
    "binary": BINARY,
    "text": TEXT.encode(),
    "json": serialized(MODEL, "json"),
    "protobuf-text": serialized(MODEL, "textproto"),
    "mlir": ir.print_module(frontend.read_model(MODEL)).encode(),
}
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_told_by_its_content(form, tmp_path):
    (path := tmp_path / "model.bin").write_bytes(gzip.compress(FORMS[form]))
    for source in (FORMS[form], path):
        assert_same(run(source, X), [-2 * X])


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        *((each, "UTF-32 text") for each in ("utf-32", "utf-32-le", "utf-32-be")),
        *((each, "without a byte order mark") for each in ("utf-16-le", "utf-16-be")),
    ],
)
def test_a_rare_encoding_is_named(encoding, cause):
    error = only_error(TEXT.encode(encoding))
    assert cause in error.message and error.help == "save it as UTF-8"
    assert "truncated" in only_error(TEXT.encode("utf-16")[:-1]).message


@pytest.mark.parametrize("form", ["text", "json", "protobuf-text", "mlir"])
def test_a_string_in_another_encoding_is_refused_at_its_place(form):
    text = text_model('g () => (string y) { y = Constant<value_string = "#//caf@">() }')
    model = onnx.parser.parse_model(text)
    if form == "mlir":
        text = ir.print_module(frontend.read_model(model))
    elif form != "text":
        text = serialized(model, form.replace("protobuf-text", "textproto")).decode()
    text = text.replace("caf@", "café").replace('"Iy8vY2FmQA=="', '"café"')
    error = only_error(text.encode("cp1252"))
    assert error.code == "parse-error" and "0xE9 is not UTF-8" in error.message
    assert text.split("\n")[error.location.line - 1][error.location.column - 1] == "é"


@pytest.mark.parametrize("form", ["text", "json", "mlir"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_text_as_editors_save_it(form, saving):
    content = SAVINGS[saving](FORMS[form].decode())
    assert_same(run(content, X), [-2 * X])
    assert frontend.source_text(content).count("\n") == FORMS[form].count(b"\n")


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, BINARY)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html><body>404</body></html>", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "error reply"),
        (b'{"error": "Not found"}', "Not found"),
        (b"Entry not found", "'Entry not found'"),
        (zipped("resnet/data.pkl"), "PyTorch"),
        (zipped("model.onnx"), "unpack it"),
        (pickle.dumps({"weights": [1]}), "pickle"),
        (b"\x14\0\0\0ORTM" + bytes(40), ".ort"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
        (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "TensorFlow GraphDef"),
        (b"\x08\x01\x12\x09\x0a\x07\x22\x05serve", "SavedModel"),
        (BINARY[:40], "truncated: it has 40 bytes"),
        (gzip.compress(BINARY)[:-9], "gzipped, but truncated"),
        (numpy_helper.from_array(X).SerializeToString(), "no ONNX graph"),
    ],
)
def test_a_file_that_is_no_model_is_named(content, mention):
    error = only_error(content)
    assert error.code == "unreadable-model"
    assert mention in wording(error)


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [(TEXT.replace("Neg (t)", 'Neg ("é" t)'), 4, 18), ('{"graph": {\n  "node": [,]}}', 2, 12)],
)
def test_a_syntax_error_has_its_place(text, line, column):
    error = only_error(text)
    assert (error.code, error.location.line, error.location.column) == ("parse-error", line, column)


NESTED = text_model("""
    g (bool p, float[2] x) => (float[] y) <float[2] w = {1, 2}> {
        a = Constant <value = float[2] {1, 2}> ()  b = Elu (a) <alpha = 2.0>
        y = If (p) <then_branch = t () => (float[] u) {
            u = com.example.F (b)
        }, else_branch = e () => (float[] v) { "v = {" = Abs (x)  v = Fault1 (x) }>
        z = Fault2 (x)
    }
    <domain: "com.example", opset_import: ["" : 21]>
    F (x) => (y) { t = Abs (x)
        y = Fault3 (t) }""")


@pytest.mark.parametrize("form", ["text", "json", "textproto", "mlir"])
def test_lines_and_columns_point_at_the_node(form):
    model = onnx.parser.parse_model(NESTED)
    if form == "mlir":
        source, text = model, ir.print_module(frontend.read_model(model))
    else:
        source = text = NESTED if form == "text" else serialized(model, form).decode()
    found = errors(source)
    assert len(found) == 3
    for place in (each.location for each in found):
        rest = "\n".join(text.splitlines()[place.line - 1 :])[place.column - 1 :]
        assert place.op_type in rest[: rest.index("}" if rest[0] == "{" else "(")]


WEIGHT = np.arange(40_000, dtype=np.float32)


def with_weight(tensor):
    graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info("w")])
    (graph.initializer if isinstance(tensor, TensorProto) else graph.sparse_initializer).append(
        tensor
    )
    return helper.make_model(graph)


def external(location, dims=WEIGHT.shape, data_type=TensorProto.FLOAT, **entries):
    tensor = TensorProto(name="w", dims=dims, data_type=data_type, data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return with_weight(tensor)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "sub").mkdir(parents=True)
    for path in ("model/sub/w.bin", "outside.bin"):
        (tmp_path / path).write_bytes(bytes(3) + WEIGHT.tobytes())
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    return tmp_path / "model"


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def weight_of(source, **options):
    return frontend.read_model(source, **options).entries[0].body.ops[0].attrs["value"]


def test_weights_are_not_copied_out_of_the_file():
    content = with_weight(numpy_helper.from_array(WEIGHT, "w")).SerializeToString()
    assert_same(weight_of(content), WEIGHT)
    assert np.shares_memory(weight_of(content), np.frombuffer(content, np.uint8))


def test_external_data_beside_the_model_or_given_by_name(folder):
    model, data = external("./sub\\w.bin", offset=3), folder / "sub" / "w.bin"
    assert_same(weight_of(saved(model, folder)), WEIGHT)
    assert frontend.external_files(folder / "model.onnx") == {"sub/w.bin": data.resolve()}
    for key in ("sub/w.bin", "w.bin"):
        assert_same(weight_of(model, data={key: data}), WEIGHT)


def test_external_data_past_2_gib_and_narrower_than_a_byte(folder):
    with (folder / "big.bin").open("wb") as file:
        file.seek(2**31 + 5)
        file.write(bytes([0x21, 0x0F]))
    model = external("big.bin", [3], TensorProto.INT4, offset=2**31 + 5, length=2)
    assert weight_of(saved(model, folder)).astype(int).tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    ("location", "entries", "mention"),
    [
        ("absent.bin", {}, "'absent.bin' is missing"),
        ("sub", {}, "'sub' is missing"),
        ("../outside.bin", {}, "out of the model's folder"),
        ("link.bin", {}, "out of the model's folder"),
        ("{outside}", {}, "out of the model's folder"),
        ("sub/w.bin", {"offset": 4}, "too short"),
        ("sub/w.bin", {"offset": -1}, "do not fit"),
        ("sub/w.bin", {"length": 8}, "do not fit"),
        ("sub/w.bin", {"offset": "x"}, "do not fit"),
    ],
)
def test_bad_external_data_is_refused(folder, location, entries, mention):
    model = external(location.format(outside=folder.parent / "outside.bin"), **entries)
    assert mention in only_error(saved(model, folder)).message


def test_with_given_files_a_location_is_never_a_path(folder):
    module = frontend.read_model(saved(external("sub/w.bin"), folder), data={})
    assert [each.code for each in frontend.elaborate(module).diagnostics] == ["external-data"]


def test_a_missing_file_is_one_error_and_inference_goes_on():
    model = external("absent.bin", [2, 3])
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer[1].name = "v"
    model.graph.node.append(helper.make_node("MatMul", ["w", "v"], ["y"]))
    assert [each.code for each in errors(model)] == ["external-data", "shape-mismatch"]


def sparse(indices, dims):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return with_weight(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)
    )


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_weights(indices):
    assert_same(run(sparse(indices, [2, 2])), [np.float32([[0, 5], [7, 0]])])
    assert "indices" in only_error(sparse(np.negative(indices), [2, 2])).message


def nested_ifs(depth):
    node = "y = Abs (x)"
    for _ in range(depth):
        node = (
            f"y = If (p) <then_branch = t () => (y) {{ {node} }}, else_branch = e () => (x) {{}}>"
        )
    return text_model(f"g (bool p, float x) => (float y) {{ {node} }}")


@pytest.mark.parametrize(
    ("source", "limits", "setting"),
    [
        (BINARY, Limits(max_nodes=1), "max_nodes"),
        (FORMS["mlir"], Limits(max_nodes=1), "max_nodes"),
        (nested_ifs(3), Limits(max_nesting=2), "max_nesting"),
        (nested_ifs(3), Limits(max_inlined_nodes=3), "max_inlined_nodes"),
        (nested_ifs(2000), Limits(), "max_nesting"),
        ('{"graph":' * 5000, Limits(), "max_nesting"),
        (gzip.compress(bytes(10**6)), Limits(max_unpacked_bytes=10**5), "max_unpacked_bytes"),
        (sparse([1, 2], [2**20, 2**20]), Limits(), "max_unpacked_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_limit_names_its_setting(source, limits, setting):
    error = only_error(source, limits=limits)
    assert error.code == "limit-exceeded"
    assert f"`{setting}`" in error.help


def test_nesting_up_to_the_limit_works():
    assert run(nested_ifs(Limits().max_nesting), True, -2) == [2]


@pytest.mark.parametrize("locations", [("a/w.bin", "w.bin"), ("w.bin", "a/w.bin")])
def test_one_given_file_never_stands_for_two_locations(tmp_path, locations):
    model = onnx.parser.parse_model(text_model("g () => (float[1] y) { y = Add(u, v) }"))
    for name, location in zip("uv", locations, strict=True):
        tensor = model.graph.initializer.add(name=name, data_type=1, dims=[1], data_location=1)
        tensor.external_data.add(key="location", value=location)
    (file := tmp_path / "w.bin").write_bytes(bytes(4))
    module = frontend.read_model(model, data={"w.bin": file})
    assert [each.code for each in frontend.elaborate(module).diagnostics] == ["external-data"]
