"""Runs the code for an x86 CPU on one that lacks its instructions.

LLVM splits vectors that are too wide by itself. The intrinsics become functions that do what
Intel's manual says. So all is tested but LLVM's choice of instructions, which is only run through.
"""

import re

from onnxkiln.codegen import llvm

_DECLARATION = re.compile(r"^declare (<\d+ x \w+>) @llvm\.x86\.(\S+)\((.*)\)$", re.MULTILINE)
_HIDDEN_VECTOR = re.compile(r'call <[^>]+> asm "", "=v,0[,v]*"\(([^,\n]*).*\) nounwind.*')
_EXTENSIONS = {"i8": ("zext", "sext"), "i16": ("sext", "sext"), "bfloat": ("fpext", "fpext")}


def emulated_objects(program, host):
    program.objects()
    text = _DECLARATION.sub(_definition, program.llvm()).replace("@llvm.x86.", "@emulated.")
    text = _HIDDEN_VECTOR.sub(r"freeze \1", text)
    attributes = f'\\1 {{ nounwind "target-cpu"="{host.cpus[0].level}" }}'
    return [llvm.object_code(re.sub(r"(?m)^(attributes #\d+ =).*", attributes, text), host)]


def _definition(declaration):
    """Each result is the sum of some neighbouring products, and of the first operand of three."""
    result, name, types = declaration[1], declaration[2], declaration[3].split(", ")
    lanes, element = re.fullmatch(r"<(\d+) x (\w+)>", result).groups()
    count, factor = re.fullmatch(r"<(\d+) x (\w+)>", types[-1]).groups()
    run, prefix = int(count) // int(lanes), "f" if element == "float" else ""
    wide, names = f"<{count} x {element}>", ["%sum0", "%a", "%b"][-len(types) :]
    lines = [
        f"%wide{x[1]} = {extension} {types[-1]} {x} to {wide}"
        for x, extension in zip(names[-2:], _EXTENSIONS[factor], strict=True)
    ]
    lines.append(f"%products = {prefix}mul {wide} %widea, %wideb")
    if len(types) == 2:
        lines.append(f"%sum0 = add {result} zeroinitializer, zeroinitializer")
    for k in range(run):
        mask = f"<{lanes} x i32> <{', '.join(f'i32 {i}' for i in range(k, int(count), run))}>"
        lines.append(f"%p{k} = shufflevector {wide} %products, {wide} poison, {mask}")
        saturating = f"call {result} @llvm.sadd.sat({result} %sum{k}, {result} %p{k})"
        plain = f"{prefix}add {result} %sum{k}, %p{k}"
        lines.append(f"%sum{k + 1} = {saturating if element == 'i16' else plain}")
    signature = ", ".join(map(" ".join, zip(types, names, strict=True)))
    head = f"define internal {result} @emulated.{name}({signature}) #0 {{"
    return "\n".join([head, *lines, f"ret {result} %sum{run}", "}"])
