"""Writes a schedule as Python functions, in the user's own names. The same source is run and exported.

For `draw x from data  let code = encode(x)  law Reconstruct: decode(code) ~ x`, it writes

    def forward(inputs, encode, decode):
        x = inputs.draw("data", 0)
        code = encode(x)
        Reconstruct = mean(mse(decode(code), x))
        return {"x": x, "code": code, "Reconstruct": Reconstruct}

`inputs` gives the step's draws, noise and constants. The other parameters are the boxes that it calls, and any values
of an earlier phase. Its only globals are `torch` and the operators.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lossloom.compiler.schedule.ir import Op, Role, Schedule, Slots
from lossloom.runtime.step.source import INDENT, Namer, call_text, dict_text, literal, wrapped

_NO_GRAD, _ENABLE_GRAD, _CALLERS_MODE = "torch.no_grad()", "torch.enable_grad()", ""
# A value that is read once is written inside its reader's line, up to this length.
_LONGEST_EXPRESSION = 72
# These are too small, or live too long elsewhere, to be worth a `del`.
_NEVER_DELETED = (Role.ROWS, Role.STEP, Role.SCALE, Role.CONSTANT)
# What to call an operator's result that the user hasn't named. Any other is "terms".
_RESULT_NAMES = {
    **dict.fromkeys(("softmax", "sigmoid"), "p"),
    **dict.fromkeys(("log", "log_softmax", "log_sigmoid"), "log_p"),
    **dict.fromkeys(("log1m", "log1m_softmax", "log1m_sigmoid"), "log1m_p"),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "power", "concat", "sample", "mix"), "wire"),
    **dict.fromkeys(("stack", "unstack"), "batch"),
    "repeat_rows": "constant",
}


@dataclass(frozen=True)
class FunctionSource:
    """One generated function. It takes `inputs`, its `callees`, and the values of the slots in `arguments`.

    It returns the values of the slots in `results`, in a dict by their variables' names.
    """

    name: str
    text: str
    callees: dict[str, Op]
    arguments: Slots
    results: Slots


class CodeGenerator:
    """Writes the functions of one schedule. A slot has the same variable in all of them."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        ops = schedule.ops + schedule.spare
        self._namer = Namer(["inputs", "torch", "_"])
        applied = dict.fromkeys(op.name for op in ops if op.role is Role.APPLY)
        self.operators = {name: self._namer.fresh(name) for name in applied}
        self._callees = self._name_callees([op for op in ops if op.role is Role.CALL])
        self.variables: dict[int, str] = {}
        self._name_users_values()
        self.producers = {slot: op for op in ops for slot in op.outputs}
        self._data = _slots_of_plain_data(ops)

    def phases(self, kept: Collection[int]) -> list[FunctionSource]:
        """A function for each phase. It returns what a later phase reads, and the `kept` slots that it computes."""
        phases, functions = self._schedule.phases, []
        for number, phase in enumerate(phases, 1):
            read_later = {slot for later in phases[number:] for op in later.ops for slot in op.inputs}
            name = "forward" if len(phases) == 1 else f"forward_{number}"
            functions.append(self.function(name, phase.ops, read_later.union(kept)))
        return functions

    def function(self, name: str, ops: Sequence[Op], kept: Collection[int]) -> FunctionSource:
        """A function that runs `ops`, and returns the `kept` slots among their outputs."""
        computed = {slot for op in ops for slot in op.outputs}
        arguments = tuple(dict.fromkeys(slot for op in ops for slot in op.inputs if slot not in computed))
        results = tuple(slot for op in ops for slot in op.outputs if slot in kept)
        callees = {self._callees[_way_of_calling(op)]: op for op in ops if op.role is Role.CALL}
        parameters = ["inputs", *callees, *map(self.variable, arguments)]

        body = _Body(self, ops, {*arguments, *results})
        # Draws come first, so that a bad batch is refused before any module has run.
        ordered = sorted(ops, key=lambda op: op.role is not Role.DRAW)
        for op, grad_mode in zip(ordered, self._grad_modes(ordered), strict=True):
            body.add(op, grad_mode)
        returned = dict_text({variable: variable for variable in map(self.variable, results)})
        lines = [wrapped(f"def {call_text(name, parameters)}:"), *body.lines, wrapped(f"return {returned}", INDENT)]
        return FunctionSource(name, "\n".join(lines) + "\n", callees, arguments, results)

    def expression(self, op: Op, arguments: Sequence[str]) -> str:
        params = dict(op.params)
        batch = {"batch": params["batch"]} if params.get("batch") else {}
        match op.role:
            case Role.APPLY:
                return call_text(self.operators[op.name], arguments, params)
            case Role.CALL:
                return call_text(self._callees[_way_of_calling(op)], arguments)
            case Role.DRAW:
                return call_text("inputs.draw", map(literal, op.draw))
            case Role.ROWS:
                return call_text("inputs.rows", [], batch)
            case Role.NOISE:
                described = op.name, params["distribution"], params["shape"]
                return call_text("inputs.noise", map(literal, described), batch)
            case Role.CONSTANT:
                return call_text("inputs.constant", [literal(params["values"])], {"shape": params["shape"]})
            case Role.STEP | Role.SCALE:
                return call_text("inputs.scalar", [literal(op.name)])

    def variable(self, slot: int) -> str:
        if slot not in self.variables:
            self.variables[slot] = self._namer.fresh(_default_name(self.producers[slot], slot))
        return self.variables[slot]

    def _name_callees(self, calls: Sequence[Op]) -> dict[tuple[str, bool, object], str]:
        ways = dict.fromkeys(map(_way_of_calling, calls))
        trained = {name for name, evaluating, _ in ways if not evaluating}
        callees = {}
        for name, evaluating, forced in ways:
            wanted = f"{name}_eval" if evaluating and name in trained else name
            callees[name, evaluating, forced] = self._namer.fresh(wanted if forced is None else f"{wanted}_forced")
        return callees

    def _name_users_values(self) -> None:
        schedule = self._schedule
        names = [(slot, name) for name, slots in schedule.wires.items() for slot in slots]
        for slot, name in names:
            if slot not in self.variables:
                short = name.rpartition(".")[2]
                self.variables[slot] = self._namer.fresh(name if short in self._namer else short)
        names = [(slot, name) for name, slot in schedule.laws.items()]
        names += [(slot, f"{name}_figures") for name, slot in schedule.figures.items()]
        if schedule.total is not None:
            names.append((schedule.total, "total"))
        for phase in schedule.phases:
            names += [(back.loss, "_".join(["loss_for", *sorted(back.weights)[:3]])) for back in phase.backwards]
        for slot, name in names:
            if slot not in self.variables:
                self.variables[slot] = self._namer.fresh(name)

    def _grad_modes(self, ops: Sequence[Op]) -> list[str]:
        """The context manager around each operation. One that needs none in particular follows the next."""
        modes, mode = [], _CALLERS_MODE
        for op in reversed(ops):
            if op.differentiated:
                mode = _ENABLE_GRAD
            elif op.tracked or op.role is Role.DRAW:
                mode = _CALLERS_MODE
            elif op.outputs[0] not in self._data:
                mode = _NO_GRAD
            modes.append(mode)
        return modes[::-1]


class _Expression(NamedTuple):
    """The source of an operation's value, and the slots whose variables it reads."""

    op: Op
    text: str
    reads: list[int]


class _Body:
    """The statements of one function. They run the operations in just the order in which they are added.

    A value that is read once waits on a stack. If its reader comes while it is on top, it is written inside the reader.
    A variable that isn't `kept` is deleted after its last use, which frees its tensor.
    """

    def __init__(self, generator: CodeGenerator, ops: Sequence[Op], kept: set[int]) -> None:
        self.lines: list[str] = []
        self._generator, self._kept = generator, kept
        self._reads_left = Counter(slot for op in ops for slot in op.inputs)
        self._waiting: list[_Expression] = []
        self._dead: list[str] = []
        self._grad_mode = _CALLERS_MODE

    def add(self, op: Op, grad_mode: str) -> None:
        if grad_mode != self._grad_mode:
            self._assign_waiting()
            self._delete_dead()
            self._grad_mode = grad_mode
            if grad_mode:
                self.lines.append(f"{INDENT}with {grad_mode}:")
        expression = self._expression(op)
        slot, *more_outputs = op.outputs
        is_read_once = not more_outputs and self._reads_left[slot] == 1 and slot not in self._kept
        self._waiting.append(expression)
        if not is_read_once or op.role is Role.DRAW or len(expression.text) > _LONGEST_EXPRESSION:
            self._assign_waiting()

    def _expression(self, op: Op) -> _Expression:
        arguments, reads = [], []
        for slot in reversed(op.inputs):
            if self._waiting and self._waiting[-1].op.outputs == (slot,):
                inner = self._waiting.pop()
                arguments.append(inner.text)
                reads += inner.reads
            else:
                arguments.append(self._generator.variable(slot))
                reads.append(slot)
        return _Expression(op, self._generator.expression(op, arguments[::-1]), reads)

    def _assign_waiting(self) -> None:
        for op, text, reads in self._waiting:
            self._delete_dead()
            targets = ", ".join(map(self._target, op.outputs))
            if len(op.outputs) > 1 and len(targets) > _LONGEST_EXPRESSION:
                targets = f"({targets})"
            self._write(f"{targets} = {text}")
            for slot in reads:
                self._note_read(slot)
        self._waiting = []

    def _target(self, slot: int) -> str:
        return self._generator.variable(slot) if slot in self._kept or self._reads_left[slot] else "_"

    def _note_read(self, slot: int) -> None:
        self._reads_left[slot] -= 1
        is_needed = self._reads_left[slot] or slot in self._kept
        if not is_needed and self._generator.producers[slot].role not in _NEVER_DELETED:
            self._dead.append(self._generator.variable(slot))

    def _delete_dead(self) -> None:
        if self._dead:
            names = ", ".join(reversed(self._dead))
            self._write(f"del ({names})" if len(names) > _LONGEST_EXPRESSION else f"del {names}")
            self._dead = []

    def _write(self, statement: str) -> None:
        self.lines.append(wrapped(statement, INDENT + INDENT if self._grad_mode else INDENT))


def _way_of_calling(call: Op) -> tuple[str, bool, object]:
    """The box, whether it is in evaluation mode, and which of its texts is teacher-forced. Each way is a callee."""
    return call.name, call.evaluating, dict(call.params).get("forced")


def _slots_of_plain_data(ops: Sequence[Op]) -> set[int]:
    """The slots that no parameter lies behind, so that autograd has nothing to record for them in any mode."""
    data: set[int] = set()
    for op in ops:
        if op.role is Role.CALL or op.tracked:
            continue
        if op.name == "stop_gradient" or data.issuperset(op.inputs):
            data.update(op.outputs)
    return data


def _default_name(op: Op, slot: int) -> str:
    """What to call a value that the user hasn't named: after its source, its type, or the operator that made it."""
    if op.role is Role.APPLY:
        return _RESULT_NAMES.get(op.name, "terms")
    if op.box is None:
        return op.role.value
    if op.role is Role.DRAW and len(op.outputs) == 1:
        return op.name
    wire = op.box.cod[op.outputs.index(slot)]
    name = re.split(r"\W", wire.name)[0].lower()
    return f"{name}_logits" if op.role is Role.CALL and wire.discrete else name
