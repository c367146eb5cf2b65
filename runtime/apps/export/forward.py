"""Writes a schedule as the body of a `forward` method, in the user's own names."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.schedule.ir import Op, Role, Schedule
from lossloom.compiler.types import Type

_LOCALS = (
    "self",
    "draws",
    "step",
    "like",
    "key",
    "rows",
    "total",
    "laws",
    "wires",
    "boxes",
    "FIXED",
    "copy",
    "Objective",
)
# An operator whose result is read once is written in its reader's line, up to this length.
_LONGEST_EXPRESSION = 72
_STEMS = {
    **dict.fromkeys(("softmax", "sigmoid"), "p"),
    **dict.fromkeys(("log", "log_softmax", "log_sigmoid"), "log_p"),
    **dict.fromkeys(("log1m", "log1m_softmax", "log1m_sigmoid"), "log1m_p"),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "power", "concat", "sample", "mix"), "wire"),
    "repeat_rows": "constant",
}


class Forward:
    """`callees` has the local name by which each box is called."""

    def __init__(self, schedule: Schedule, boxes: Mapping[str, Box], reserved: Collection[str]) -> None:
        self._schedule, self._ops = schedule, schedule.ops
        self._taken = {*reserved, *_LOCALS, *keyword.kwlist, *vars(builtins)}
        self._counts: dict[str, int] = {}
        called = dict.fromkeys(op.name for op in self._ops if op.role is Role.CALL)
        self.callees = {name: self._fresh(name) for name in boxes if name in called}
        self._computed = {slot for op in self._ops for slot in op.outputs}
        self._wires = {name: slots for name, slots in schedule.wires.items() if self._computed.issuperset(slots)}
        self._names: dict[int, str] = {}
        wanted = [(slot, name.rpartition(".")[2], name) for name, slots in self._wires.items() for slot in slots]
        for slot, brief, full in [*wanted, *((slot, "", name) for name, slot in schedule.laws.items())]:
            if slot not in self._names:
                self._names[slot] = self._fresh(brief if brief and brief not in self._taken else full)
        for found in schedule.phases[0].backwards:
            if found.loss not in self._names and found.loss != schedule.total:
                self._names[found.loss] = self._fresh("_".join(["loss_for", *sorted(found.weights)[:3]]))
        self._reads = dict.fromkeys(self._computed, 0)
        for slot in (slot for op in self._ops for slot in op.inputs):
            self._reads[slot] += 1
        self._kept = {schedule.total, *(found.loss for found in schedule.phases[0].backwards), *self._names}
        self._kept.update(slot for op in self._ops if op.differentiated for slot in op.outputs)

    def _fresh(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wanted))
        name = stem = stem if stem.isidentifier() and not stem.startswith("__") else "wire"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def lines(self, fixed: Collection[str]) -> Iterator[str]:
        """The `fixed` boxes are always in evaluation mode. Any other call that must be is a `watch`'s."""
        ops = self._ops
        draws = [op for op in ops if op.role is Role.DRAW]
        yield from (line for op in draws for line in self._draw(op))
        if any(op.role is Role.ROWS or op.role is Role.NOISE for op in ops):
            yield f"rows = len({self._names[draws[0].outputs[0]]})" if draws else "rows = 1"
        if any(op.role is Role.NOISE for op in ops):
            yield "key = (self.seed, step) if step is not None else (int(torch.randint(2**62, ())), 0)"
        yield ""

        def context(op: Op) -> str:
            if op.differentiated:
                return "torch.enable_grad()" + ", evaluating(self)" * (op.evaluating and op.name not in fixed)
            if op.role is Role.CALL and op.evaluating and op.name not in fixed:
                return "torch.no_grad(), evaluating(self)"
            return "torch.no_grad()" * (op.role is Role.CALL and not op.tracked)

        statements = ((context(op), line) for op in ops if op.role is not Role.DRAW for line in self._statement(op))
        for manager, group in groupby(statements, lambda statement: statement[0]):
            yield from [f"with {manager}:"] * bool(manager)
            yield from ("    " * bool(manager) + line for _, line in group)
        yield ""
        yield from self._result()

    def _draw(self, op: Op) -> Iterator[str]:
        assert op.box
        drawn = f"draws[{op.name!r}][{op.draw[1]}]"
        for position, (slot, wire) in enumerate(zip(op.outputs, op.box.cod, strict=True)):
            if self._reads[slot] or slot in self._kept or not position:
                name = self._names.setdefault(
                    slot, self._names.get(slot) or self._fresh(_stem(wire) if op.outputs[1:] else op.name)
                )
                yield f"{name} = {_conversion(wire, drawn + f'[{position}]' * (len(op.outputs) > 1))}"

    def _statement(self, op: Op) -> Iterator[str]:
        arguments, params = [self._names[slot] for slot in op.inputs], dict(op.params)
        match op.role:
            case Role.ROWS:
                expression = "rows"
            case Role.STEP:
                expression = "like.new_tensor(float(step or 0))"
            case Role.NOISE:
                shape = ", ".join(map(str, ("rows", *params["shape"])))
                expression = f"noise((*key, {op.name!r}), {params['distribution']!r}, ({shape})).to(like)"
            case Role.CONSTANT if params["values"][1:]:
                expression = f"like.new_tensor({list(params['values'])}).reshape({params['shape']})"
            case Role.CONSTANT:
                expression = f"like.new_full({params['shape']}, {params['values'][0]})"
            case Role.CALL if op.box and op.box.random and not op.box.dom:
                expression = f"each_row({self.callees[op.name]}, rows)"
            case Role.CALL:
                expression = f"{self.callees[op.name]}({', '.join(arguments)})"
            case _:
                expression = _operator(op.name, arguments, params)
        (slot, *_), is_call = op.outputs, op.role is Role.CALL
        is_trivial = op.role is Role.ROWS or (
            op.role is Role.CONSTANT and not params["values"][1:] and slot not in self._kept
        )
        if is_trivial or not (
            is_call or slot in self._kept or self._reads[slot] > 1 or len(expression) > _LONGEST_EXPRESSION
        ):
            self._names[slot] = expression
            return
        for position, slot in enumerate(op.outputs):
            if slot not in self._names:
                stem = (
                    _stem(op.box.cod[position], logits=True)
                    if op.box
                    else _STEMS.get(op.name, "terms" if op.role is Role.APPLY else op.role.value)
                )
                self._names[slot] = "total" if slot == self._schedule.total else self._fresh(stem)
        yield f"{', '.join(self._names[slot] for slot in op.outputs)} = {expression}"

    def _result(self) -> Iterator[str]:
        schedule, names = self._schedule, self._names
        assert schedule.total is not None
        total = names[schedule.total]
        if not schedule.plain:
            yield "# Each backward pass reaches only the parameters that its laws train."
            routes = (
                f"({names[found.loss]}, parameters_in(boxes, {str(sorted(found.weights))[1:-1]}))"
                for found in schedule.phases[0].backwards
            )
            yield f"total = routed({total}, [{', '.join(routes)}], {{}})"
            total = "total"
        yield "laws = {" + ", ".join(f"{name!r}: {names[slot]}" for name, slot in schedule.laws.items()) + "}"
        listed = {name: ", ".join(names[slot] for slot in slots) for name, slots in self._wires.items()}
        wires = (f"{name!r}: {text if len(self._wires[name]) == 1 else f'({text})'}" for name, text in listed.items())
        yield "wires = {" + ", ".join(wires) + "}"
        yield f"return Losses({total}, laws, wires)"


def _stem(wire: Type, logits: bool = False) -> str:
    return re.split(r"\W", wire.name)[0].lower() + "_logits" * (logits and wire.discrete)


def _conversion(wire: Type, drawn: str) -> str:
    if wire.fields:
        return f"joined_fields({drawn}, {[part.shape for part in wire.parts]}, like)"
    if wire.kind == "class":
        return f"probabilities({drawn}, {wire.size}, like)"
    return f"{'pixels' if wire.kind == 'image' else 'floats'}({drawn}, {wire.shape}, like)"


def _operator(name: str, arguments: list[str], params: Mapping[str, object]) -> str:
    if name == "weighted_sum" and len(arguments) < 50:
        weights = params["weights"]
        assert isinstance(weights, tuple)
        return (
            "("
            + " + ".join(
                term if weight == 1 else f"{weight!r} * {term}" for weight, term in zip(weights, arguments, strict=True)
            )
            + ")"
        )
    return f"{name}({', '.join([*arguments, *(f'{key}={value!r}' for key, value in params.items())])})"
