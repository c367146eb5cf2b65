"""Says in words why an operation gave a value or a gradient that is not finite."""

import re
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn
from torch.autograd.graph import Node

from lossloom.compiler.diagnostics import Diagnostic
from lossloom.compiler.schedule.ir import Op, Role
from lossloom.compiler.words.boxes import OPERATORS
from lossloom.runtime.train.origins import is_finite

SLOW_DOWN = "lower the learning rate, add `clip`, or scale the data down"
_AWAY_FROM_ZERO = "keep it away from zero, as in `x + 1e-6` or `max(x, 1e-6)`"
# Their first input must be a probability.
_OF_PROBABILITIES = ("log1m", "binary_cross_entropy", "in_unit_range")
_WRITTEN_AS = {
    **{name: sign for sign, name in OPERATORS.items()},
    "scalar_power": "**",
    "scalar_product": "*",
    "weighted_sum": "+",
    "row_norm": "norm",
    "row_sum": "sum",
    "row_mean": "mean",
    "mean_row_sum": "mean",
    "gaussian_kl": "kl",
    "binary_kl": "kl",
}


def _cause(op: Op, message: str, hint: str) -> Diagnostic:
    return Diagnostic("not-finite", message, op.span, hint)


def _written(op: Op) -> str:
    if implementation := dict(op.params).get("implementation"):
        return str(implementation)
    return str(dict(op.params)["name"]) if op.name == "scalar_function" else _WRITTEN_AS.get(op.name, op.name)


def cause_of_value(op: Op, inputs: Sequence[Tensor], result: Tensor, module: nn.Module | None) -> Diagnostic:
    """Why `op` made a `result` that isn't finite from `inputs` that are. `module` is the one that it calls, if any."""
    value = float(result.detach()[~result.isfinite()][0])
    if op.role is Role.DRAW:
        hint = "mend the data, or write `known(x)` anywhere in the task, which makes NaN count as missing"
        return _cause(op, f"the batch of `{op.name}` holds {value}", hint if result.isnan().any() else "mend the data")
    if module is not None:
        for name, weight in module.named_parameters():
            if not is_finite(weight):
                return _cause(op, f"the weights `{name}` of `{op.name}` are not finite", SLOW_DOWN)
        hint = f"look inside it for a division by zero or the log or root of a negative number. Else {SLOW_DOWN}"
        return _cause(op, f"`{op.name}` returned {value} for inputs that are finite", hint)
    if op.name in _OF_PROBABILITIES:
        return _out_of_range(op, inputs[0].detach())
    return _cause(op, *_arithmetic_error(_written(op), [wire.detach() for wire in inputs], value))


def _out_of_range(op: Op, wire: Tensor) -> Diagnostic:
    least, most = map(float, wire.aminmax())
    words = "`bce`, `cross_entropy` and `kl` need"
    if op.span and op.span.text in ("bce", "cross_entropy", "kl", "entropy", "temper"):
        words = f"`{op.span.text}` needs"
    message = f"{words} probabilities in [0, 1], but got {least if -least > most - 1 else most:.6g}"
    hint = "let the learner give a `bit` or an `image`, bring the values into [0, 1], or compare them with `mse`"
    return replace(_cause(op, message, hint), code="out-of-range")


def _arithmetic_error(word: str, inputs: Sequence[Tensor], value: float) -> tuple[str, str]:
    """A message and a hint."""
    least = float(inputs[0].min()) if inputs else 0.0
    if word in ("log", "sqrt") and least < 0:
        return f"`{word}` got a negative number, {least:.3g}", "keep its input positive, as in `max(x, 1e-6)`"
    if word == "log":
        return "`log` got zero", _AWAY_FROM_ZERO
    if word == "exp":
        return f"`exp` overflowed at {float(inputs[0].max()):.3g}", "bound its input, as in `exp(min(x, 20))`"
    if (word == "/" and (inputs[1] == 0).any()) or (word == "**" and (inputs[0] == 0).any() and inputs[1].min() < 0):
        return f"`{word}` made a division by zero", _AWAY_FROM_ZERO
    if word == "**" and least < 0 and inputs[1].frac().any():
        return f"`**` took a root of a negative number, {least:.3g}", "keep its base positive, as in `abs(x)`"
    if word == "gradient":
        return f"`gradient` gave {value}", "look for a root or a division at zero in what it differentiates"
    largest = max((float(wire.abs().max()) for wire in inputs), default=0.0)
    return f"`{word}` overflowed on inputs as large as {largest:.3g}", SLOW_DOWN


def cause_of_gradient(op: Op, node: Node) -> Diagnostic:
    if op.role is Role.CALL:
        inner = re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2]).lower()
        hint = f"look there for a root or a division at zero. Else {SLOW_DOWN}"
        return _cause(op, f"the derivative of `{inner}` inside `{op.name}` is not finite", hint)
    word = _written(op)
    if word in ("sqrt", "**", "log", "/", "norm"):
        return _cause(op, f"`{word}` has no finite derivative at or near zero", _AWAY_FROM_ZERO)
    return _cause(op, f"the derivative of `{word}` overflowed", SLOW_DOWN)
