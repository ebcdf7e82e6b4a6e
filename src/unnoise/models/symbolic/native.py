"""Turning terms into machine code: a function `void(double* arguments, double* out)`, in milliseconds."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from unnoise.models.symbolic.foreign import raise_pending
from unnoise.models.symbolic.graph import Term, ancestors

_OPTIMISED_LINES = 2500  # longer programs skip register allocation, which would take seconds
_WIDEST_ROW = 8
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq"}
_LIBRARY = {op: f"llvm.{op}.f64" for op in ("sqrt", "sin", "cos", "exp", "log", "floor", "rint", "fmuladd", "copysign")}
_LIBRARY |= {"absolute": "llvm.fabs.f64", "power": "llvm.pow.f64"}
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_lock = threading.Lock()
_EIGHTH = 2**0.5 - 1  # tan(pi / 8)
# (arctan(t) - t) / t**3 in rising powers of t**2, interpolated at Chebyshev's points for |t| up to _EIGHTH.
_ARCTAN = (
    -0.3333333333333333,
    0.1999999999999552,
    -0.14285714284666542,
    0.11111111015256361,
    -0.09090904578123903,
    0.07692183190826087,
    -0.06664511447381948,
    0.0585814891280221,
    -0.0508544973794026,
    0.03923165829558719,
    -0.01917688711906226,
)


def _literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex()


class _Writer:
    """Writes LLVM's text form. An instruction that is already there is not written again."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.registers: dict[Any, str] = {}
        self.declared: dict[str, None] = {}
        self.foreign: list[Any] = []

    def emit(self, instruction: str, key: Any = None) -> str:
        key = key or instruction
        if key not in self.registers:
            self.registers[key] = f"%v{len(self.lines)}"
            self.lines.append(f"{self.registers[key]} = {instruction}")
        return self.registers[key]

    def entry(self, vector: str, index: int) -> str:
        return self.emit(f"getelementptr double, ptr {vector}, i64 {index}")

    def store_row(self, values: list[str], start: int) -> None:
        kind, row = f"<{len(values)} x double>", "zeroinitializer"
        for k, value in enumerate(values):
            row = self.emit(f"insertelement {kind} {row}, double {value}, i32 {k}")
        self.lines.append(f"store {kind} {row}, ptr {self.entry('%out', start)}, align 8")

    def operation(self, op: str, detail: Any, args: list[str]) -> str:
        if op in _ARITHMETIC:
            return self.emit(f"{_ARITHMETIC[op]} double {args[0]}, {args[1]}")
        if op in ("argument", "output"):
            return self.emit(f"load double, ptr {self.entry(args[0] if args else '%arguments', detail)}")
        if op in _COMPARISONS:
            holds = self.emit(f"fcmp {_COMPARISONS[op]} double {args[0]}, {args[1]}")
            return self.emit(f"select i1 {holds}, double 1.0, double 0.0")
        if op == "where":
            holds = self.emit(f"fcmp une double {args[0]}, 0.0")
            return self.emit(f"select i1 {holds}, double {args[1]}, double {args[2]}")
        if op == "arctan2":
            return self.arctan2(*args)
        if op == "call":
            return self.callback(detail[0], detail[1], args)
        name = _LIBRARY.get(op, op.replace("arc", "a"))
        self.declared[f"declare double @{name}({', '.join(['double'] * len(args))}) nounwind readnone"] = None
        return self.emit(f"call double @{name}({', '.join(f'double {arg}' for arg in args)})")

    def arctan2(self, y: str, x: str) -> str:
        """Within two units in the last place, and three times as fast as the C library's, which a bearing waits for."""

        def apply(op: str, *args: str | float) -> str:
            return self.operation(op, None, [_literal(arg) if isinstance(arg, float) else arg for arg in args])

        up, across = apply("absolute", y), apply("absolute", x)
        steep = apply("less", across, up)
        small, large = apply("where", steep, across, up), apply("where", steep, up, across)
        far = apply("less", apply("multiply", large, _EIGHTH), small)
        above = apply("where", far, apply("subtract", small, large), small)
        below = apply("where", far, apply("add", small, large), apply("where", large, large, 1.0))
        ratio = apply("divide", above, below)
        power = square = apply("multiply", ratio, ratio)
        terms: list[Any] = list(_ARCTAN)
        while len(terms) > 1:  # Estrin's scheme
            terms = [apply("fmuladd", b, power, a) for a, b in zip(terms[::2], terms[1::2], strict=False)] + terms[
                len(terms) & ~1 :
            ]
            power = apply("multiply", power, power)
        angle = apply("fmuladd", apply("multiply", ratio, square), terms[0], ratio)
        angle = apply("add", angle, apply("where", far, np.pi / 4, 0.0))
        angle = apply("where", steep, apply("subtract", np.pi / 2, angle), angle)
        behind = apply("less", apply("copysign", 1.0, x), 0.0)
        return apply("copysign", apply("where", behind, apply("subtract", np.pi, angle), angle), y)

    def callback(self, function: Any, by: tuple[int, ...], args: list[str]) -> str:
        key = (function.address, by, *args)
        if key not in self.registers:
            self.foreign.append(function)
            out = self.emit(f"alloca double, i64 {function.size + len(args)}", key)
            for j, arg in enumerate(args):
                self.lines.append(f"store double {arg}, ptr {self.entry(out, function.size + j)}")
            first, second = (*by, -1, -1)[:2]
            target, given = self.emit(f"inttoptr i64 {function.address} to ptr"), self.entry(out, function.size)
            self.lines.append(f"call void {target}(i64 {first}, i64 {second}, ptr {given}, ptr {out})")
        return self.registers[key]


@lru_cache(maxsize=256)
def _assemble(source: str) -> tuple[Any, int]:
    """The engine that owns the code, and the code's address."""
    from llvmlite import binding as llvm

    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=llvm.get_host_cpu_features().flatten(),
            opt=2 if source.count("\n") < _OPTIMISED_LINES else 0,
            jit=True,
        )
        module = llvm.parse_assembly(source)
        module.triple = machine.triple
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine, engine.get_function_address("program")


class Native:
    """Compiled code that writes the values of `terms`. `address` is valid while this object lives.

    The first terms may form `rows` of given lengths. Short ones are stored whole, since a kernel that loads a row
    whole would otherwise stall until its entries had each reached the cache.
    """

    def __init__(self, terms: Sequence[Term], rows: Sequence[int] = ()) -> None:
        writer, names = _Writer(), dict[int, str]()

        def name(term: Term) -> str:
            return _literal(term) if isinstance(term, float) else names[term.serial]

        places: dict[int | None, list[tuple[int, Term]]] = {}
        rows = rows if max(rows, default=0) <= _WIDEST_ROW else ()
        whole = sum(rows)
        for index, term in enumerate(terms[whole:], whole):
            if not isinstance(term, float) or term != 0:
                places.setdefault(getattr(term, "serial", None), []).append((index, term))

        def store(serial: int | None) -> None:
            for index, term in places.get(serial, ()):
                writer.lines.append(f"store double {name(term)}, ptr {writer.entry('%out', index)}")

        written = {index for group in places.values() for index, _ in group}
        if blank := set(range(whole, len(terms))) - written:
            start, size = writer.entry("%out", min(blank)), 8 * (max(blank) - min(blank) + 1)
            writer.declared["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
            writer.lines.append(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {size}, i1 false)")
        store(None)
        for symbol in ancestors(terms):
            names[symbol.serial] = writer.operation(symbol.op, symbol.detail, [name(arg) for arg in symbol.args])
            store(symbol.serial)
        for end, length in zip(accumulate(rows), rows, strict=True):
            writer.store_row([name(term) for term in terms[end - length : end]], end - length)
        head = "define void @program(ptr noalias %arguments, ptr noalias %out) nounwind {"
        self._engine, self.address = _assemble("\n".join([*writer.declared, head, *writer.lines, "ret void", "}"]))
        self._foreign, self.size = writer.foreign, len(terms)

    def __call__(self, arguments: np.ndarray) -> np.ndarray:
        arguments, out = np.ascontiguousarray(arguments, np.float64), np.empty(self.size)
        _SIGNATURE(self.address)(arguments.ctypes.data, out.ctypes.data)
        raise_pending()
        return out
