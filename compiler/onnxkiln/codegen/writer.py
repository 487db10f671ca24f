"""Collects the text of an LLVM module: its functions, and what each of them needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from onnxkiln.basics.records import record
from onnxkiln.codegen.syntax import string_text, type_name
from onnxkiln.codegen.weights import Weights
from onnxkiln.ir import Function, Region, Value
from onnxkiln.target import Cpu, Target

_CPU_INDEX = "@kiln_cpu_index"
# An entry spells these out, as LLVM's quick instruction selector would hand each to the slow one.
_EXTREMES = {
    "llvm.smin.i64": "slt",
    "llvm.smax.i64": "sgt",
    "llvm.umin.i64": "ult",
    "llvm.umax.i64": "ugt",
}


@dataclass
class ModuleText:
    """What the functions of a module share."""

    target: Target
    weights: Weights = field(default_factory=Weights)
    profile_points: list[str] = field(default_factory=list)
    launched: set[str] = field(default_factory=set)
    tables: dict[str, int] = field(default_factory=dict)  # their numbers, by their pointers
    _versions: dict[str, list[Function]] = field(default_factory=dict)

    def cpu_of(self, function: Function) -> Cpu:
        name = function.attrs.get("kiln.cpu")
        return next((cpu for cpu in self.target.cpus if cpu.name == name), self.target.cpus[0])

    def version_for(self, name: str, cpu: Cpu) -> str:
        """The function that runs on `cpu` where `name` is called."""
        usable = (each for each in self._versions.get(name, ()) if cpu.includes(self.cpu_of(each)))
        return next((each.name for each in reversed(list(usable))), name)

    def add_versions(self, functions: Sequence[Function]) -> None:
        for function in functions:
            self._versions.setdefault(function.attrs.get("kiln.replaces", ""), []).append(function)


@record
class Definition:
    """The text of a function, which can be compiled alone or beside any others."""

    symbol: str
    lines: list[str]
    needs: Mapping[str, str]  # by symbol: declarations, and constants that it alone uses


def kernel_symbol(name: str) -> str:
    """The prefix keeps it apart from the program that an object is linked into."""
    return f"@kiln.{name}"


class _Names(dict[Value, str]):
    """Looking up a value that is kept on the stack emits a load."""

    def __init__(self, lines: list[str]) -> None:
        self.slots: dict[Value, int] = {}
        self._lines = lines

    def __missing__(self, value: Value) -> str:
        name = f"%kept{len(self._lines)}"
        self._lines.append(f"  {name} = load {type_name(value.type)}, ptr %slot{self.slots[value]}")
        return name


class FunctionText:
    """The instructions of one function, and the LLVM spelling of each of its values."""

    def __init__(self, module: ModuleText, function: Function) -> None:
        self.module, self.cpu = module, module.cpu_of(function)
        self.is_hot = bool(function.attrs.get("kiln.hot"))
        self.has_run = False  # whether it can call the runtime, and fail
        self.needs: dict[str, str] = {}
        self._messages: dict[str, str] = {}
        self.lines: list[str] = []
        self.names = _Names(self.lines)
        self.long_lived: Set[Value] = frozenset()
        self.block = "entry"
        self.loops: list[Region] = []  # around the op being translated
        self.stack_words = 0  # of `%words`, through which arrays are passed to the runtime
        self._count = 0

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def typed(self, value: Value) -> str:
        return f"{type_name(value.type)} {self.names[value]}"

    def emit(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def keep_on_stack(self, value: Value) -> None:
        slot = self.names.slots[value] = len(self.names.slots)
        self.emit(f"store {self.typed(value)}, ptr %slot{slot}")
        del self.names[value]

    def start_block(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def message(self, text: str) -> str:
        """Only the entry function has any."""
        symbol = self._messages.setdefault(text, f"@message.{len(self._messages)}")
        self.needs[symbol] = f"{symbol} = private constant {string_text(text)}"
        return symbol

    def kernel(self, name: str, types: Sequence[str]) -> str:
        """A pointer to the version of a function that suits the CPU chosen on load."""
        cpus = self.module.target.cpus
        symbols = [kernel_symbol(self.module.version_for(name, cpu)) for cpu in cpus]
        for symbol in symbols:
            self.declared(symbol, types)
        if len(set(symbols)) == 1:
            return symbols[0]
        self.needs[_CPU_INDEX] = f"{_CPU_INDEX} = external hidden global i64"
        return self.one_of(symbols, self.define(f"load i64, ptr {_CPU_INDEX}"))

    def declared(self, symbol: str, types: Sequence[str]) -> str:
        self.needs[symbol] = f"declare hidden void {symbol}({', '.join(types)})"
        return symbol

    def one_of(self, symbols: Sequence[str], position: str) -> str:
        """The pointer to one of some functions, through a table."""
        pointers = ", ".join(f"ptr {each}" for each in symbols)
        table = f"@table.{self.module.tables.setdefault(pointers, len(self.module.tables))}"
        self.needs[table] = f"{table} = private constant [{len(symbols)} x ptr] [{pointers}]"
        place = self.define(f"getelementptr ptr, ptr {table}, i64 {position}")
        return self.define(f"load ptr, ptr {place}")

    def call(self, result: str, name: str, arguments: Sequence[str]) -> str:
        """Calls an intrinsic or an outside function. Each argument is a type and a value."""
        if self.has_run and name in _EXTREMES:
            left, right = arguments
            holds = self.define(f"icmp {_EXTREMES[name]} {left}, {right.split()[1]}")
            return self.define(f"select i1 {holds}, {left}, {right}")
        if (symbol := f"@{name}") not in self.needs:
            types = (a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
            self.needs[symbol] = f"declare {result} {symbol}({', '.join(types)})"
        instruction = f"call {result} {symbol}({', '.join(arguments)})"
        if result != "void":
            return self.define(instruction)
        self.emit(instruction)
        return ""
