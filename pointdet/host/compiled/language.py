"""The language of CPU kernels: Python that writes LLVM IR when it is run.

A kernel runs once, on `Value`s and `Array`s that stand for its arguments, and each operation on
them writes an instruction. Python's own `if` and `for` therefore act at compile time, where they
choose and unroll; `when` and `loop` are those of the compiled code. No index is checked.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

# LLVM's names for the number types. An operation on two types gives the later one.
TYPES = BOOL, BYTE, INT32, INT, FLOAT, DOUBLE = "i1", "i8", "i32", "i64", "float", "double"
_SUFFIXES = {FLOAT: "f32", DOUBLE: "f64"}  # in the names of LLVM's functions


@dataclass
class Listing:
    """The IR of one function."""

    declarations: dict[str, str] = field(default_factory=dict)
    stack: list[str] = field(default_factory=list)  # allocations, which must come first
    body: list[str] = field(default_factory=list)
    loops: list[str] = field(default_factory=list)  # the labels of those that are open


_listings: list[Listing] = []


@contextmanager
def new_listing() -> Iterator[Listing]:
    """Collects the instructions that are written inside it. Only one thread may use it."""
    _listings.append(Listing())
    try:
        yield _listings[-1]
    finally:
        _listings.pop()


def emit(instruction: str, result: bool = True) -> str:
    """Writes one instruction, and returns the name of its result."""
    body = _listings[-1].body
    name = f"%v{len(body)}"
    body.append(f"{name} = {instruction}" if result else instruction)
    return name


def _operator(of_integers: str, of_floats: str = "", swapped: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = _alike(other, self) if swapped else _alike(self, other)
        operation = of_floats if left.kind in _SUFFIXES else of_integers
        kind = BOOL if "cmp" in operation else left.kind
        return Value(emit(f"{operation} {left}, {right.name}"), kind, left.lanes)

    return apply


class Value:
    """A number, or a vector of `lanes` numbers. `//` and `%` take no negative numbers."""

    def __init__(self, name: str, kind: str, lanes: int = 1) -> None:
        self.name, self.kind, self.lanes = name, kind, lanes

    @property
    def type(self) -> str:
        return self.kind if self.lanes == 1 else f"<{self.lanes} x {self.kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known while it is compiled. Use `when`.")

    def to(self, kind: str, lanes: int = 1) -> "Value":
        """Converts to another type, and repeats a single number in all `lanes`."""
        result = Value(self.name, kind, self.lanes)
        if kind != self.kind:
            wider = TYPES.index(kind) > TYPES.index(self.kind)
            if self.kind in _SUFFIXES:
                operation = "fpext" if wider else "fptrunc" if kind == FLOAT else "fptosi"
            elif self.kind == BOOL:
                operation = "uitofp" if kind in _SUFFIXES else "zext"
            else:
                operation = "sitofp" if kind in _SUFFIXES else "sext" if wider else "trunc"
            result.name = emit(f"{operation} {self} to {result.type}")
        if lanes > self.lanes:
            first = emit(f"insertelement <1 x {kind}> poison, {result}, i32 0")
            copies = f"<1 x {kind}> {first}, <1 x {kind}> poison, <{lanes} x i32> zeroinitializer"
            result = Value(emit(f"shufflevector {copies}"), kind, lanes)
        return result

    def bits_as(self, kind: str, lanes: int = 1) -> "Value":
        """Reads the same bits as another type."""
        result = Value("", kind, lanes)
        result.name = emit(f"bitcast {self} to {result.type}")
        return result

    def as_bits(self) -> "Value":
        """Returns a vector of conditions as an integer, whose lowest bit is the first lane's."""
        return Value(emit(f"zext {self.bits_as(f'i{self.lanes}')} to i64"), INT)

    def largest(self) -> "Value":
        """Returns the largest of a vector of float32 numbers."""
        return call(f"llvm.vector.reduce.fmax.v{self.lanes}f32", FLOAT, self)

    def total(self) -> "Value":
        """Returns the sum of a vector of float32 numbers, added from its first lane to its last."""
        name = f"llvm.vector.reduce.fadd.v{self.lanes}f32"
        return call(name, FLOAT, "float 0.0", self) if self.lanes > 1 else self

    def __neg__(self) -> "Value":
        return self * -1

    __add__ = __radd__ = _operator("add nsw", "fadd")
    __mul__ = __rmul__ = _operator("mul nsw", "fmul")
    __sub__, __rsub__ = _operator("sub nsw", "fsub"), _operator("sub nsw", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __and__, __or__ = _operator("ashr"), _operator("and"), _operator("or")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    __eq__, __ne__ = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp une")
    is_index_of = _operator("icmp ult")  # from 0 up to a length, in one comparison
    # The compiler may reorder a sum of these, and so vectorise the loop around it.
    add_in_any_order = _operator("add", "fadd reassoc")


def constant(number: Any, kind: str = INT) -> Value:
    """Returns a Python number as a `Value`, of `kind` if that can hold it. A `Value` is kept."""
    if isinstance(number, Value):
        return number
    if kind not in _SUFFIXES and not isinstance(number, float):
        return Value(
            str(int(number)), INT if kind == BOOL and not isinstance(number, bool) else kind
        )
    double = Value(f"0x{struct.pack('>d', number).hex()}", DOUBLE)
    return double if kind == DOUBLE else double.to(FLOAT)


def _alike(*numbers: Any) -> list[Value]:
    """Converts operands to one type and one number of lanes."""
    kinds = [number.kind for number in numbers if isinstance(number, Value)]
    values = [constant(number, max(kinds, key=TYPES.index, default=INT)) for number in numbers]
    kind = max((value.kind for value in values), key=TYPES.index)
    return [value.to(kind, max(value.lanes for value in values)) for value in values]


def call(function: str, result: str, *arguments: Any) -> Value:
    """Calls a function of LLVM or of the process, by name."""
    types = ", ".join(str(argument).rpartition(" ")[0] for argument in arguments)
    _listings[-1].declarations[function] = f"declare {result} @{function}({types})"
    listed = ", ".join(map(str, arguments))
    return Value(emit(f"call {result} @{function}({listed})", result != "void"), result)


def _intrinsic(name: str) -> Callable[..., Value]:
    def apply(*numbers: Any) -> Value:
        first, *others = _alike(*numbers)
        suffix = _SUFFIXES.get(first.kind, first.kind)
        suffix = suffix if first.lanes == 1 else f"v{first.lanes}{suffix}"
        result = call(f"llvm.{name}.{suffix}", first.type, first, *others)
        return Value(result.name, first.kind, first.lanes)

    return apply


fma, sqrt, absolute = _intrinsic("fmuladd"), _intrinsic("sqrt"), _intrinsic("fabs")
floor, ceil, popcount = _intrinsic("floor"), _intrinsic("ceil"), _intrinsic("ctpop")


def lowest_bit(bits: Value) -> Value:
    """Returns the position of the lowest bit that is set."""
    return call("llvm.cttz.i64", INT, bits, "i1 0")


def zeros(lanes: int) -> Value:
    return constant(0.0).to(FLOAT, lanes)


def where(condition: Value, chosen: Any, otherwise: Any) -> Value:
    chosen, otherwise = _alike(chosen, otherwise)
    name = emit(f"select {condition}, {chosen}, {otherwise}")
    return Value(name, chosen.kind, chosen.lanes)


def maximum(value: Value, *others: Any) -> Value:
    """Returns the largest of some numbers. A NaN in the first is kept, to show an overflow."""
    return reduce(lambda best, other: where(best < other, other, best), others, value)


def minimum(value: Value, *others: Any) -> Value:
    return reduce(lambda best, other: where(best > other, other, best), others, value)


def clip(value: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(value, low), high)


def exp(power: Value) -> Value:
    """Returns e to a float32 power of at most 0. Powers are raised to -60, to avoid denormals."""
    power = maximum(power, -60.0)
    twos = floor(fma(power, 1.442695041, 0.5))
    rest = fma(twos, 2.12194440e-4, fma(twos, -0.693359375, power))  # ln 2, in two parts
    series = constant(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1, 1):
        series = fma(series, rest, 1 / factorial)
    return series * ((twos.to(INT32) + 127) << 23).bits_as(FLOAT, power.lanes)


@dataclass(frozen=True)
class Array:
    """Numbers in memory, indexed as in NumPy, but the last index may be a slice such as `start:`.

    Integers are read as 64 bits. The strides are in bytes, and leave out the last axis.
    """

    pointer: str
    kind: str
    shape: Sequence[Any] = ()
    strides: Sequence[Any] = ()

    def _place(self, index: Any) -> str:
        pointer, indices = self.pointer, index if isinstance(index, tuple) else (index,)
        for axis, position in enumerate(indices):
            position = position.start if isinstance(position, slice) else position
            last = axis == len(self.strides)
            kind, step = (self.kind, position) if last else (BYTE, position * self.strides[axis])
            pointer = emit(f"getelementptr {kind}, ptr {pointer}, {constant(step)}")
        return pointer

    def __getitem__(self, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        axes = sum(not isinstance(position, slice) for position in indices)
        if axes <= len(self.strides):
            return Array(self._place(index), self.kind, self.shape[axes:], self.strides[axes:])
        value = self.vector(index, 1)
        return value if self.kind in _SUFFIXES else value.to(INT)

    def vector(self, index: Any, lanes: int) -> Value:
        """Reads `lanes` numbers that follow each other."""
        value = Value("", self.kind, lanes)
        value.name = emit(f"load {value.type}, ptr {self._place(index)}, align 1")
        return value

    def __setitem__(self, index: Any, number: Any) -> None:
        value = constant(number, self.kind).to(self.kind)
        emit(f"store {value}, ptr {self._place(index)}, align 1", result=False)

    def atomic(self, operation: str, index: Any, number: Any = None) -> Value:
        """Returns a number that threads share, and applies `add`, `or`, `xchg` or just `load`."""
        place = f"ptr {self._place(index)}"
        if operation == "load":
            return Value(emit(f"load atomic {self.kind}, {place} seq_cst, align 8"), self.kind)
        operand = constant(number).to(self.kind)
        return Value(emit(f"atomicrmw {operation} {place}, {operand} seq_cst"), self.kind)

    def prefetch(self, index: Any) -> None:
        """Starts to fetch a number into the second-level cache. Any index is safe."""
        call("llvm.prefetch.p0", "void", f"ptr {self._place(index)}", "i32 0", "i32 2", "i32 1")

    def unless(self, condition: Value, other: "Array") -> "Array":
        """Returns this row of numbers, or `other` if the condition holds."""
        pointer = emit(f"select {condition}, ptr {other.pointer}, ptr {self.pointer}")
        return Array(pointer, self.kind)


def scratch(kind: str, length: int) -> Array:
    """Returns a short array on the thread's stack, with undefined contents."""
    stack = _listings[-1].stack
    name = f"%s{len(stack)}"
    stack.append(f"{name} = alloca [{length} x {kind}], align 64")
    return Array(name, kind, (length,))


class Variable(Value):
    """A value that can be `set` anew, inside `when` and `loop` too."""

    def __init__(self, initial: Any) -> None:
        initial = constant(initial)
        self.kind, self.lanes = initial.kind, initial.lanes
        self._memory = scratch(self.kind, self.lanes)
        self.set(initial)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._memory.vector(0, self.lanes).name

    def set(self, number: Any) -> None:
        self._memory[0] = constant(number, self.kind).to(self.kind, self.lanes)


def _new_label() -> str:
    return f"b{len(_listings[-1].body)}"


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """The compiled code's `if`."""
    label = _new_label()
    emit(f"br {condition}, label %{label}, label %{label}.end\n{label}:", result=False)
    yield
    emit(f"br label %{label}.end\n{label}.end:", result=False)


@contextmanager
def forever() -> Iterator[None]:
    """The compiled code's `while True`."""
    _listings[-1].loops.append(label := _new_label())
    emit(f"br label %{label}\n{label}:", result=False)
    yield
    emit(f"br label %{label}\n{_listings[-1].loops.pop()}.end:", result=False)


def break_if(condition: Value) -> None:
    """Leaves the innermost compiled loop if the condition holds."""
    label, innermost = _new_label(), _listings[-1].loops[-1]
    emit(f"br {condition}, label %{innermost}.end, label %{label}\n{label}:", result=False)


def loop(start: Any, stop: Any = None, step: int = 1) -> Iterator[Value]:
    """The compiled code's `range`."""
    start, stop = (0, start) if stop is None else (start, stop)
    position = Variable(start)
    with forever():
        break_if(position >= stop)
        yield position.to(INT)
        position.set(position + step)


def set_bits(bits: Value) -> Iterator[Value]:
    """A compiled loop over the positions of the bits that are set, from the lowest up."""
    left = Variable(bits)
    with forever():
        break_if(left == 0)
        yield lowest_bit(left)
        left.set(left & (left - 1))


@dataclass(frozen=True)
class Span:
    """The items that one call of a kernel works on, and the number of the thread that calls it."""

    start: Any
    stop: Any
    thread: Any = 0

    def __iter__(self) -> Iterator[Value]:
        return loop(self.start, self.stop)

    def holds(self, item: Value) -> Value:
        return (item - self.start).is_index_of(self.stop - self.start)
