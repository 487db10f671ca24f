import numpy as np
import pytest

from onnxkiln import Options
from onnxkiln.basics.limits import Limits
from onnxkiln.driver import fingerprint
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.limit_settings import LimitSettings


def test_text_and_mappings_mean_the_same():
    text = Options(shape=["input:0:1,seq,?", "scalar:"], dim="a=b=4")
    mapping = Options(shape={"input:0": [np.int64(1), "seq", None], "scalar": []}, dim={"a=b": 4})
    assert text == mapping
    assert text.input_shapes == {"input:0": (1, "seq", -1), "scalar": ()}
    assert text.dim_sizes == {"a=b": 4}


def test_the_unchecked_defaults_are_those_of_the_checked_models():
    assert vars(Choices()) == vars(Options())
    assert vars(Limits()) == vars(LimitSettings())


def test_they_survive_json():
    options = Options(emit="asm", target="host", shape={"x": [-1, 3]}, dim={"N": 0}, tag="t")
    assert Options.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emit": "exe"}, "bundle"),
        ({"target": "pentium"}, "choose one of x86-64, x86-64-v2"),
        ({"shape": "1,2"}, "NAME:SIZE,SIZE"),
        ({"shape": "x:-2"}, "not a size"),
        ({"shape": "x:1.5"}, "not a size"),
        ({"shape": "x:1x3x224"}, "as in 1,3,224"),
        ({"shape": ["x:1", "x:2"]}, "given twice"),
        ({"shape": {"x": 1.5}}, "not a list of sizes"),
        ({"dim": "batch"}, "NAME=SIZE"),
        ({"dim": {"batch": 2**63}}, "not a size"),
        ({"dim": {"batch": "many"}}, "not a size"),
        ({"tag": "a b"}, "tag"),
        ({"tag": "a\n"}, "tag"),
        ({"optimise": True}, "optimise"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        Options(**options)


def test_the_key_of_a_cache_follows_what_folds_constants(monkeypatch):
    key, real_version = fingerprint.compiler_version.__wrapped__, fingerprint.version
    keys = {key()}
    for package in ("numpy", "ml_dtypes"):
        newer = {package: "99"}
        monkeypatch.setattr(fingerprint, "version", lambda n, v=newer: v.get(n) or real_version(n))
        keys.add(key())
    monkeypatch.setattr("unicodedata.unidata_version", "99")
    assert len(keys | {key()}) == 4
