"""Lowers diagrams and laws to operations, exactly as they are written."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Node
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Law, Task, qualified
from lossloom.compiler.schedule.divergences import (
    DEFAULT,
    added,
    batch_average,
    divergence,
    entropy,
    logarithm,
    tempered,
)
from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Draw, Op, Role, Slots
from lossloom.compiler.schedule.missing import Masks, reads_table
from lossloom.compiler.schedule.records import Part, activated, join, parts_of, read_part
from lossloom.compiler.schedule.rows import batch_of_wires
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.compiler.types import Types
from lossloom.compiler.words import PROCESSES, Divergence, default_divergence, record_of

# The draw that holds the inputs of a diagram that runs on its own.
ARGUMENTS: Draw = ("inputs", -1)


@dataclass(frozen=True)
class Lowered:
    ops: tuple[Op, ...]
    laws: Mapping[str, int]
    figures: Mapping[str, int]
    wires: Mapping[str, Slots]


def lower_task(task: Task, left_is_target: Callable[[Law], bool], setting: Setting) -> Lowered:
    out, batches = Emitter(), setting.batches
    masks = Masks(out, "known" in task.builtins, setting.empty_lengths)
    values, figures, wires = {}, {}, {}
    by_path: dict[str, list[Law]] = {path: [] for path in task.bodies}
    for law in task.laws.values():
        by_path[law.path].append(law)
    for path, body in task.bodies.items():
        lowering, flat = _Lowering(out, masks, path), expand(body.diagram)
        ports = {port: tuple(flat.outputs[at] for at in positions) for port, positions in body.positions.items()}
        sides = {law: (ports["left", law.label], ports.get(("right", law.label), ())) for law in by_path[path]}
        paired = (
            left + right + ports.get(("weight", law.label), ())
            for law, (left, right) in sides.items()
            if law.sign != "~~"
        )
        sizes = batch_of_wires(flat, numbered_draws(flat), batches, paired) if batches else {}
        slots = lowering.diagram(flat, (), sizes)
        for (role, name), port_wires in ports.items():
            if role == "wire":
                wires[qualified(path, name)] = tuple(slots[wire] for wire in port_wires)
        for law, (left, right) in sides.items():
            model, target = (right, left) if right and left_is_target(law) else (left, right)
            types, inputs = tuple(flat.types[wire] for wire in model), tuple(slots[wire] for wire in model + target)
            lowering.batch = sizes.get(model[0], 0)
            rows, counted = lowering.law(law, types, inputs)
            for weight in ports.get(("weight", law.label), ()):
                rows = out.apply("multiply", rows, out.apply("stop_gradient", slots[weight]))
            values[law.name] = batch_average(out, rows)
            if setting.goal is Goal.MEASURE:
                figures[law.name] = _figures(out, masks, rows, counted, types if law.sign == "~" else (), inputs)
    return Lowered(tuple(out.ops), {name: values[name] for name in task.laws}, figures, wires)


def _figures(out: Emitter, masks: Masks, rows: int, counted: int | None, types: Types, inputs: Slots) -> int:
    """Each sample's loss and accuracy. `inputs` are the model's wires and then the target's."""
    every_row = out.apply("full_mask", rows)
    agreements, labelled = [], [every_row]
    for position, wire in enumerate(types):
        if wire.kind.agreement:
            pair = inputs[position :: len(types)]
            mask = masks.common(wire, pair)
            known = out.apply("full_mask", pair[0]) if mask is None else mask
            agreements.append(out.apply(wire.kind.agreement, *pair, known))
            labelled.append(out.apply("any_known", known))
    counted = every_row if counted is None else counted
    return out.apply("sample_figures", rows, counted, out.apply("all_known", *labelled), *agreements)


def lower_diagram(diagram: Diagram, setting: Setting) -> tuple[tuple[Op, ...], Slots]:
    """The operations and the output slots of a diagram that runs on its own.

    Its inputs and its outputs mark missing values as data does.
    """
    out, flat = Emitter(), expand(diagram)
    masks = Masks(out, any(node.box.key == (Kind.BUILTIN, "known") for node in flat.nodes), setting.empty_lengths)
    name, number = ARGUMENTS
    arguments = Box(Kind.SOURCE, name, (), flat.dom)
    given = out.add(Op(Role.DRAW, name, (), out.fresh(len(flat.dom)), (("number", number),), arguments))
    inputs = tuple(
        masks.from_data(wire, slot) if wire.kind.may_be_missing or masks.uses_known else slot
        for wire, slot in zip(flat.dom, given, strict=True)
    )
    slots = _Lowering(out, masks, "").diagram(flat, inputs, {})
    outputs = tuple(masks.as_data(flat.types[wire], slots[wire]) for wire in flat.outputs)
    return tuple(out.ops), outputs


def numbered_draws(flat: Diagram) -> dict[tuple[int, ...], Draw]:
    """The draw that each source's call makes, by the call's outputs. A pattern's source hole counts as one."""
    counts: Counter[str] = Counter()
    draws = {}
    for node in flat.nodes:
        if node.box.role is Kind.SOURCE:
            draws[node.outputs] = node.box.name, counts[node.box.name]
            counts[node.box.name] += 1
    return draws


class _Lowering:
    """One task body, which numbers its own draws from zero."""

    def __init__(self, out: Emitter, masks: Masks, path: str) -> None:
        self.out, self.masks, self._path = out, masks, path
        self._counts: Counter[str] = Counter()
        self.batch = 0
        self.reduce = "mean"

    def _number(self, name: str) -> int:
        self._counts[name] += 1
        return self._counts[name] - 1

    def diagram(self, flat: Diagram, inputs: Slots, sizes: Mapping[int, int]) -> list[int]:
        """The slot of each wire."""
        slots, usual = list(inputs), self.batch
        for node in flat.nodes:
            self.batch = sizes.get(node.outputs[0], usual) if node.outputs else usual
            slots += self._node(node, tuple(slots[wire] for wire in node.inputs))
        return slots

    def law(self, law: Law, types: Types, inputs: Slots) -> tuple[int, int | None]:
        """One real a row, and the mask of the rows that count, unless all do. It is zero in the others."""
        out, masks = self.out, self.masks
        _require_concrete(types, law)
        out.span = law.span
        if law.sign == "minimize":
            (terms,) = inputs
            if (mask := masks.of(terms)) is None:
                return out.apply(f"row_{law.reduce}", terms), None
            known_terms = out.apply("zero_missing", terms, mask.slot)
            return out.apply(f"row_{law.reduce}", known_terms), out.apply("any_known", mask.slot)
        compared = masks.compared(types, inputs) if law.sign == "~" else None
        if law.divergence is None and law.sign == "~":
            return divergence(out, masks, DEFAULT, types, inputs, law.reduce, {}), compared
        self.reduce, flat = law.reduce, expand(law.divergence or default_divergence(law.sign, types))
        rows = self.diagram(flat, inputs, {})[flat.outputs[0]]
        if law.divergence is None:
            return rows, None
        # A divergence of the user's own may pass a missing value through a learner, or add a constant to it.
        known = masks.slots([rows]) if compared is None else [compared, *masks.slots([rows])]
        if not known:
            return rows, None
        counted = out.apply("all_known", *known)
        return out.apply("zero_missing", rows, counted), counted

    def rows(self) -> int:
        return self.out.emit(Role.ROWS, "rows", batch=self.batch)

    def noise(self, name: str, distribution: str, shape: tuple[int, ...]) -> int:
        return self.out.emit(Role.NOISE, name, batch=self.batch, distribution=distribution, shape=shape)

    def sample_name(self, box: Box) -> str:
        """A name that no other call of a random box has."""
        return f"{qualified(self._path, box.name)} {self._number(f'call {box.name}')}"

    def mix_name(self, source: str) -> str:
        """Like a draw, the k-th choice is the same in every body."""
        return f"mix {source} {self._number(f'mix {source}')}"

    def _node(self, node: Node, inputs: Slots) -> Slots:
        box, out = node.box, self.out
        out.span = node.span or out.span
        _require_concrete(box.dom + box.cod, node)
        if box.kind is Kind.BUILTIN:
            return self.masks.through_builtin(box, inputs, partial(LOWERINGS.get(box.name, _by_record), self, box))
        if box.kind in (Kind.SOURCE, Kind.FORALL):
            params = (("number", self._number(box.name) if box.kind is Kind.SOURCE else -1),)
            drawn = out.add(Op(Role.DRAW, box.name, (), out.fresh(len(box.cod)), params, box, node.span))
            if self.masks.uses_known or reads_table(box):
                return tuple(map(self.masks.from_data, box.cod, drawn))
            return drawn
        # A random box with no inputs is told how many samples to make. Any other gives one row for all.
        arguments = (self.rows(),) if box.random and not inputs else inputs
        identity = (("sample", self.sample_name(box)),) if box.random else ()
        if box.kind is Kind.PROCESS and box.provider and (width := PROCESSES[box.provider].noise):
            arguments += (self.noise(dict(identity)["sample"], "uniform", (width,)),)
        results = out.add(Op(Role.CALL, box.name, arguments, out.fresh(len(box.cod)), identity, box, node.span))
        pairs = zip(results, box.cod, strict=True)
        wires = tuple(activated(out, wire, slot) for slot, wire in pairs)
        self.masks.through_call(box, inputs, wires)
        return tuple(slot if arguments else out.apply("repeat_rows", self.rows(), slot) for slot in wires)


def _require_concrete(types: Types, place: Node | Law) -> None:
    for wire in types:
        if not wire.concrete:
            hint = f"give it a shape, as in `type {wire} = real[32]`"
            raise user_error(
                "abstract", f"`{wire}` is abstract, so this can be reasoned about but not run", place.span, hint
            )


def _by_record(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    """The lowering of any box that has none of its own."""
    out, word, options = lowering.out, record_of(box), dict(box.params)
    half = len(inputs) // 2
    if isinstance(word, Divergence):
        return (divergence(out, lowering.masks, box.name, box.dom[:half], inputs, lowering.reduce, options),)
    # A type parameter may have made several wires of one.
    if word.signature == "score":
        inputs = (_as_one_wire(out, inputs),)
    elif word.signature == "compare":
        inputs = _as_one_wire(out, inputs[:half]), _as_one_wire(out, inputs[half:])
    return (out.apply_word(box.name, inputs, options),)


def _as_one_wire(out: Emitter, slots: Slots) -> int:
    return slots[0] if len(slots) == 1 else out.apply("concat", *slots)


def _log(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    if box.dom[0].discrete:
        return (logarithm(lowering.out, "log", *inputs),)
    return _by_record(lowering, box, inputs)


def _dot(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    out, half = lowering.out, len(inputs) // 2
    return (added(out, [out.apply("row_sum", out.apply("multiply", *inputs[at::half])) for at in range(half)]),)


def _known(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    masks = lowering.masks.slots(inputs) or [lowering.out.apply("full_mask", inputs[0])]
    return (lowering.out.apply("all_known", *masks),)


def _field(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    record = box.dom[0]
    part = Part(record.starts[record.fields.index(dict(box.params)["name"])], box.cod[0])
    return (read_part(lowering.out, inputs[0], part),)


def _argmax(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    out, wire = lowering.out, box.cod[0]
    if not wire.fields:
        return (out.apply(wire.kind.hardening or "argmax", *inputs),)
    parts = parts_of(wire)
    hard = [out.apply(part.type.kind.hardening or "stop_gradient", read_part(out, inputs[0], part)) for part in parts]
    return (join(out, hard, [part.type for part in parts]),)


def _constant(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    values = box.cod[0].kind.constant(dict(box.params)["value"], box.cod[0])
    row = lowering.out.emit(Role.CONSTANT, "constant", values=values, shape=(1, *box.cod[0].shape))
    return (lowering.out.apply("repeat_rows", lowering.rows(), row),)


def _sample(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    noise = lowering.noise(lowering.sample_name(box), "normal", box.cod[0].shape)
    return (lowering.out.apply("sample", *inputs, noise),)


def _mix(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    params, width = dict(box.params), len(box.cod)
    choice = lowering.noise(lowering.mix_name(params["source"]), "uniform", (1,))
    return tuple(
        lowering.out.apply("mix", choice, *inputs[at::width], weights=params["weights"]) for at in range(width)
    )


def _entropy(lowering: _Lowering, box: Box, inputs: Slots) -> Slots:
    return (added(lowering.out, [entropy(lowering.out, *wire) for wire in zip(box.dom, inputs, strict=True)]),)


Lowering = Callable[[_Lowering, Box, Slots], Slots]
# The boxes that are more than one operator on their inputs.
LOWERINGS: Mapping[str, Lowering] = {
    "log": _log,
    "dot": _dot,
    "known": _known,
    "temper": lambda lowering, box, inputs: (tempered(lowering.out, box.dom[0], *inputs),),
    "field": _field,
    "record": lambda lowering, box, inputs: (join(lowering.out, inputs, box.dom),),
    "argmax": _argmax,
    "constant": _constant,
    "convert": lambda lowering, box, inputs: inputs,
    "entropy": _entropy,
    "mix": _mix,
    "sample": _sample,
}
