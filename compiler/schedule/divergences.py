"""Lowers the divergences and `entropy`, working from logits wherever a wire has them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Role, Slots
from lossloom.compiler.schedule.missing import Masks
from lossloom.compiler.schedule.records import activated, parts_of, read_part
from lossloom.compiler.types import Type, Types
from lossloom.compiler.words import DIVERGENCES
from lossloom.compiler.words.boxes import OPERATORS

# Stands for the default divergence of each wire's type, or of each field's.
DEFAULT = ""
_FROM_LOGARITHMS = ("kl", "cross_entropy", "bce")


def divergence(
    out: Emitter, masks: Masks, name: str, types: Types, inputs: Slots, reduce: str, params: Mapping[str, Any]
) -> int:
    """One real a row. `inputs` are the model's wires and then the target's, and `types` are those of one side."""
    model, target = inputs[: len(types)], inputs[len(types) :]
    if name == "mmd":
        joint = [side[0] if len(side) == 1 else out.apply("concat", *side) for side in (model, target)]
        counted = [masks.rows_with_values(side) for side in (model, target)] if masks.slots(inputs) else []
        return out.apply("mmd", *joint, *counted, **params)
    rows = [
        _one_wire(out, name, wire, pair, masks.common(wire, pair), reduce, params)
        for wire, pair in zip(types, zip(model, target, strict=True), strict=True)
    ]
    loss = added(out, rows)
    if (compared := masks.compared(types, inputs)) is not None:
        masks.mark_loss(loss, compared)
    return loss


def added(out: Emitter, slots: list[int]) -> int:
    return slots[0] if len(slots) == 1 else out.apply("weighted_sum", *slots, weights=(1.0,) * len(slots))


def _one_wire(
    out: Emitter, name: str, wire: Type, pair: Slots, mask: int | None, reduce: str, params: Mapping[str, Any]
) -> int:
    """`pair` is the model and the target. The terms outside the `mask` are left out."""

    def masked(slot: int, known: int | None) -> int:
        return slot if known is None else out.apply("zero_missing", slot, known)

    model, target = pair
    if name != DEFAULT and not DIVERGENCES[name].elementwise:
        rows = None if mask is None else out.apply("any_known", mask)
        counted = [rows] if name == "infonce" and rows is not None else []
        return masked(out.apply_word(name, (masked(model, mask), masked(target, mask), *counted), params), rows)
    if wire.fields:
        losses = []
        for part in parts_of(wire):
            sides = tuple(read_part(out, side, part) for side in pair)
            known = None if mask is None else read_part(out, mask, part)
            losses.append(_one_wire(out, name, part.type, sides, known, "sum" if part.is_run else reduce, params))
        return added(out, losses)
    if name == DEFAULT:
        name = wire.kind.default_divergence(wire)
    if wire.tokenizer:
        target = out.apply("tokens", target)
        loss = out.apply("token_cross_entropy", _teacher_forced(out, model, target), target, reduce=reduce)
        return masked(loss, mask)
    if name == "kl" and wire.discrete and _is_certain(out, target):
        name = "cross_entropy"
    if name == "kl" and wire.kind.is_distribution:
        terms = out.apply("gaussian_kl", model, target)
        mask = (
            None if mask is None else out.apply("common_mask", out.apply("all_known", mask), shape=wire.parts[0].shape)
        )
    elif name in _FROM_LOGARITHMS:
        if wire.kind.is_categorical:
            model, target = (_range_checked(out, side) for side in (model, target))
        logs = ("log",) if wire.kind.is_categorical and name != "bce" else ("log", "log1m")
        sides = (model, target) if name == "kl" else (model,)
        operator = ("binary_" if len(logs) == 2 else "") + ("kl" if name == "kl" else "cross_entropy")
        terms = out.apply(operator, target, *(logarithm(out, log, side) for side in sides for log in logs))
    else:
        if mask is not None and DIVERGENCES[name].unsafe_at_zero:
            pair = tuple(out.apply("detach_missing", side, mask) for side in pair)
        terms = out.apply_word(name, pair, params)
    return out.apply("row_sum" if wire.kind.is_categorical or reduce == "sum" else "row_mean", masked(terms, mask))


def _range_checked(out: Emitter, slot: int) -> int:
    """Arithmetic may take a class's probabilities out of [0, 1]."""
    producer = out.producers[slot]
    is_arithmetic = producer.role is Role.APPLY and producer.name in (
        *OPERATORS.values(),
        "scalar_function",
        "call_word",
    )
    return out.apply("in_unit_range", slot) if is_arithmetic else slot


def _teacher_forced(out: Emitter, model: int, target: int) -> int:
    """A generator's logits for each token of the target, given those before it. Any other text stands for itself."""
    call = out.producers[model]
    if call.role is not Role.CALL:
        return out.apply("tokens", model)
    position, outputs = call.outputs.index(model), out.fresh(len(call.outputs))
    forced = replace(call, inputs=(*call.inputs, target), outputs=outputs, params=(*call.params, ("forced", position)))
    return out.add(forced)[position]


def tempered(out: Emitter, wire: Type, slot: int, temperature: int) -> int:
    logits = logarithm(out, "log", slot)
    if not wire.kind.is_categorical:
        logits = out.apply("subtract", logits, logarithm(out, "log1m", slot))
    return activated(out, wire, out.apply("divide", logits, temperature))


def _is_certain(out: Emitter, slot: int) -> bool:
    """Whether it is a constant label, whose own entropy is zero."""
    producer = out.producers[slot]
    row = (
        out.producers[producer.inputs[1]] if (producer.role, producer.name) == (Role.APPLY, "repeat_rows") else producer
    )
    return row.role is Role.CONSTANT and set(dict(row.params)["values"]) <= {0, 1}


def entropy(out: Emitter, wire: Type, slot: int) -> int:
    if wire.kind.is_distribution:
        return out.apply("row_sum", out.apply("gaussian_entropy", slot))
    return _one_wire(out, "cross_entropy", wire, (slot, slot), None, "sum", {})


def logarithm(out: Emitter, log: str, slot: int) -> int:
    """The logarithm of a probability, from its logits if it has them.

    `log` is "log" for log p, or "log1m" for log (1 - p).
    """
    producer = out.producers[slot]
    if producer.role is Role.APPLY:
        if producer.name in ("softmax", "sigmoid"):
            return out.apply(f"{log}_{producer.name}", *producer.inputs)
        if producer.name == "stop_gradient":
            return out.apply(producer.name, logarithm(out, log, producer.inputs[0]))
        if producer.name in ("mix", "repeat_rows"):
            first, *parts = producer.inputs
            return out.apply(
                producer.name, first, *(logarithm(out, log, part) for part in parts), **dict(producer.params)
            )
    return out.apply(log, slot)


def batch_average(out: Emitter, rows: int) -> int:
    """The mean of one real a row. It reads a divergence's terms directly, which saves a reduction."""
    producer = out.producers[rows]
    if producer.role is Role.APPLY and producer.name in ("row_mean", "row_sum"):
        return out.apply("mean" if producer.name == "row_mean" else "mean_row_sum", *producer.inputs)
    return out.apply("mean", rows)
