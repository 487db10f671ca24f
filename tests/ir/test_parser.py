"""Faults in the syntax, and limits. Faults in the meaning are in the .mlir files beside this."""

import numpy as np
import pytest

from onnxkiln.diagnostics import CompileError
from onnxkiln.ir import parse_module


def in_function(line):
    return f"func.func @f(%x: tensor<2xf32>) {{\n{line}\nreturn\n}}"


def attribute(text):
    return in_function(f'"t.op"() {{a = {text}}} : () -> ()')


def error_in(text):
    with pytest.raises(CompileError) as refusal:
        parse_module(text, "f.mlir")
    (error,) = refusal.value.diagnostics
    return error


@pytest.mark.parametrize(
    ("line", "code", "at"),
    [
        ('%0 = "t.op"(%x : (tensor<2xf32>) -> none', "parse-error", ": (t"),
        ('%0 = "t.op"(%y) : (tensor<2xf32>) -> none', "undefined-value", "%y"),
        ('%0 = "t.op"(%x#1) : (tensor<2xf32>) -> none', "undefined-value", "%x#1"),
        ('%0 = "t.op"(%0) : (none) -> none', "undefined-value", "%0)"),
        ('%x = "t.op"() : () -> none', "invalid-ir", "%x"),
        ('%0:999999999 = "t.op"() : () -> none', "parse-error", "%0"),
        ('%0 = "t.op"(%x) : () -> none', "parse-error", "() ->"),
        ('"t.op"(%x) : (tensor<3xf32>) -> ()', "shape-mismatch", "%x"),
        ('"t.op"(%x) : (tensor<2xf64>) -> ()', "type-mismatch", "%x"),
        ('%0 = "t.op"() : () -> tensor<2xf33>', "parse-error", "f33"),
        ('%0 = "t.op"() : () -> tensor<2xf32, #kiln.dims<3>>', "shape-mismatch", "#kiln"),
        ('%0 = "t.op"() : () -> tensor<?xf32, #kiln.dims<"N +">>', "parse-error", '"N +"'),
        ('"t.op"() {a = 1, a = 2} : () -> ()', "parse-error", "a = 2"),
        ('"t.op"() {a = "\\q"} : () -> ()', "parse-error", '"\\q'),
        ('"t.op"() {a = "open} : () -> ()', "parse-error", '"open'),
        ("krnl.define_loops 2", "illegal-op", "krnl"),
    ],
)
def test_an_error_points_at_its_token(line, code, at):
    error = error_in(in_function(line))
    assert (error.code, error.location.line, error.location.column) == (code, 2, line.index(at) + 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dense<[1, 2]> : tensor<3xi32>", "shape [2], not [3]"),
        ("dense<[[1], [2, 3]]> : tensor<2x2xi32>", "differ in length"),
        ("dense<300> : tensor<i8>", "not a value of type i8"),
        ("dense<-1> : tensor<ui8>", "not a value of type u8"),
        ("dense<1.5> : tensor<i32>", "not a value of type i32"),
        ('dense<"0x0102"> : tensor<3xf32>', "needs 12 bytes, but 2"),
        ('dense<"0xZZ"> : tensor<i8>', "hexadecimal"),
        ("dense<1> : tensor<?xi8>", "static shape"),
        ("dense<1> : tensor<999999999x999999999xi8>", "too large"),
        ("sparse<[[5]], [1]> : tensor<2xi8>", "outside the shape"),
        ("dense_resource<weights> : tensor<2xf32>", "in place"),
        ("9" * 5000, "not a value"),
    ],
    ids=lambda each: each[:30],
)
def test_a_constant_that_does_not_fit_its_type(text, words):
    assert words in error_in(attribute(text)).message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<255> : tensor<2xi8>", np.array([-1, -1], np.int8)),
        ("dense<[0xFF800000, 1]> : tensor<2xf32>", np.array([-np.inf, 1], np.float32)),
        ('dense<"0x0000803F"> : tensor<3xf32>', np.ones(3, np.float32)),
        ('dense<"0x010001"> : tensor<3xi1>', np.array([True, False, True])),
        (
            "sparse<[[0, 1], [1, 0]], [5, 6]> : tensor<2x2xi32>",
            np.array([[0, 5], [6, 0]], np.int32),
        ),
        ("sparse<[2], 1.5> : tensor<3xf32>", np.array([0, 0, 1.5], np.float32)),
        ("sparse<> : tensor<2xi64>", np.zeros(2, np.int64)),
    ],
)
def test_other_spellings_of_constants(text, expected):
    value = parse_module(attribute(text)).entries[0].body.ops[0].attrs["a"]
    np.testing.assert_array_equal(value, expected, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        attribute("[" * 100_000),
        attribute("{a = " * 100_000),
        attribute("dense<" + "[" * 100_000),
        attribute("!onnx.Seq<" * 100_000),
        attribute(f"tensor<{'1x' * 100_000}f32>"),
        in_function('"t.op"() ({' * 100_000),
        in_function("scf.if %x {" * 100_000),
        in_function('"t.op"() : () -> () loc(' + "callsite(" * 100_000),
        "module {" * 100_000,
    ],
    ids=lambda text: text[-60:-40],
)
def test_deep_nesting_is_refused(text):
    assert error_in(text).code == "limit-exceeded"


@pytest.mark.parametrize(
    "size",
    ["*".join(f"(a{i} + 1)" for i in range(60)), "N" + "".join(f" % M{i}" for i in range(60))],
)
def test_a_size_that_would_expand_without_end_is_refused(size):
    assert "not a size expression" in error_in(attribute(f'#kiln.size<"{size}">')).message


def test_location_aliases_that_multiply_or_loop_are_harmless():
    aliases = "".join(f"#l{i} = loc(fused[#l{i + 1}, #l{i + 1}])\n" for i in range(80))
    text = in_function('"t.op"() : () -> () loc(#l0)') + aliases + '#l80 = loc(fused["n", #l0])'
    assert parse_module(text).entries[0].body.ops[0].loc.node == "n"


def test_a_truncated_text_is_reported_where_it_ends():
    error = error_in('func.func @f() {\n  %0 = "t.op"() : () ->\n\n')
    assert (error.location.line, error.message) == (2, "expected a type, but the text ends")
