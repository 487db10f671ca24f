"""The inner loops for CPUs that this machine may lack, as llvm-mca's models of them run these."""

import re
import subprocess
from functools import cache

import pytest

from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.microkernels.table import MICROKERNELS, cheapest
from onnxkiln.target import resolve_target
from support.assembly import assembly_of, loops_in
from support.forms import product_of_form
from support.programs import require_program

_VNNI = "f32_fma", "u8_i8_vnni", "i16_vnni", "i8_vnni"
_DOTPROD = "f32_fma", "u8_i8_sdot", "i8_sdot"
MODELS = {
    "icelake-server": ("x86-64-v4+avx512vnni", _VNNI),
    "sapphirerapids": ("x86-64-v4+avx512vnni+avx512bf16", (*_VNNI, "bf16_dpbf16ps")),
    "znver4": ("x86-64-v4+avx512vnni+avx512bf16", (*_VNNI, "bf16_dpbf16ps")),
    "alderlake": ("x86-64-v3+avxvnni", _VNNI),
    "neoverse-n1": ("aarch64+dotprod", _DOTPROD),
    "neoverse-v1": ("aarch64+dotprod", _DOTPROD),
}
CASES = [
    (model, name, is_inline)
    for model, (_, names) in MODELS.items()
    for name in names
    for is_inline in {False, MICROKERNELS[name].emitter is Emitter}
]
_MULTIPLIES = re.compile(r"\s*({vex}\s*)?(vfmadd|vpdp|vdpbf16|fmla|sdot)")
_SPILLS = re.compile(r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|\bq\d+.*\[sp")
_ITERATIONS = 200


def longest_loop(module, target, functions):
    """Of those loops in the `functions` that are a single block."""
    assembly = assembly_of(module, target)
    tiles = re.findall(rf"^kiln\.(?:{functions})_\S+:.*?^\.Lfunc_end", assembly, re.M | re.S)
    bodies = loops_in("\n".join(tiles))
    return max((re.findall(r"^\t[a-z{].*", body, re.M) for body in bodies), key=len)


@cache
def inner_loop(target_name, name, is_inline):
    target, form = resolve_target(target_name), MICROKERNELS[name].form
    assert cheapest(form, target.cpus[0]).name == name
    if is_inline:
        return longest_loop(product_of_form(form, 96, 64), target, "contract")
    return longest_loop(product_of_form(form), target, "gemm|prepared_gemm")


def analysis(lines, model):
    triple = resolve_target(MODELS[model][0]).triple
    command = [require_program("llvm-mca-19"), f"-mtriple={triple}", f"-mcpu={model}"]
    options = [f"-iterations={_ITERATIONS}", "-all-views=false", "-summary-view"]
    text = subprocess.check_output([*command, *options], input="\n".join(lines), text=True)
    return {name: float(figure) for name, figure in re.findall(r"(.+): +([\d.]+)", text)}


def multipliers_share(loop, model):
    cycles = analysis(loop, model)["Total Cycles"] / _ITERATIONS
    return analysis(filter(_MULTIPLIES.match, loop), model)["Block RThroughput"] / cycles


@pytest.mark.parametrize(("model", "name", "is_inline"), CASES)
def test_an_inner_loop_spills_nothing_and_keeps_the_multipliers_busy(model, name, is_inline):
    loop = inner_loop(MODELS[model][0], name, is_inline)
    assert not list(filter(_SPILLS.search, loop))
    assert not [line for line in loop if "vpmaddwd" in line]
    share = multipliers_share(loop, model)
    if share < 0.9 and model == "znver4" and name in _VNNI:
        assert multipliers_share([line for line in loop if "broadcast" not in line], model) >= 0.9
        pytest.xfail(f"{share:.0%}: the model runs each broadcast on a multiplier's port")
    assert share >= 0.9
