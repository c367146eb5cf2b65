"""The options of laws, sources, stages and analogies."""

from collections.abc import Mapping
from typing import Any

from lossloom.compiler import limits
from lossloom.compiler.types import Types
from lossloom.compiler.words import options
from lossloom.compiler.words.records import Word

DEFAULT_STEPS = 1000

# Options that name diagrams or learners are read where those are in scope, so only their names are here.
LAW = Word(options={"weight": options.number(1.0), "reduce": options.choice("mean", "sum")})
LAW_REFERENCES = ("divergence", "trains")
STAGE = Word(
    options={
        "epochs": options.positive(),
        "steps": options.count(),
        "batch": options.count(64, most=limits.BATCH),
        "clip": options.positive(),
        "repeats": options.several(options.count(most=1000)),
        "accumulate": options.count(1, most=limits.BATCH),
        "precision": options.choice("fp32", "bf16"),
        "balance": options.flag(),
        "load": options.path(None),
        "rounds": options.count(1, most=limits.ROUNDS),
    }
)
STAGE_REFERENCES = ("optimizer", "schedule", "freeze", "reset", "phases", "after")
SOURCE = Word(
    options={
        "rows": options.count(most=2**31),
        "held_out": options.count(most=2**31),
        "batch": options.count(most=limits.BATCH),
    }
)
ANALOGY = Word(
    options={
        "cell": options.count(least=2),
        "gap": options.count(2, least=0, most=4096),
        "merge": options.positive(0.3),
    }
)
ANALOGY_REFERENCES = ("encoder", "decoder", "primitives", "describe")


def _adam(weight_decay: float) -> Word:
    return Word(
        options={
            "lr": options.amount(0.001),
            "betas": options.several(options.fraction(), (0.9, 0.999), length=2),
            "eps": options.amount(1e-8),
            "weight_decay": options.amount(weight_decay),
            "amsgrad": options.flag(),
            "maximize": options.flag(),
        }
    )


def _sgd_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if given["nesterov"] and (not given["momentum"] or given["dampening"]):
        return "needs a momentum and no dampening for `nesterov`"
    return None


OPTIMIZERS: Mapping[str, Word] = {
    "adam": _adam(0.0),
    "adamw": _adam(0.01),
    "sgd": Word(
        options={
            "lr": options.amount(0.001),
            "momentum": options.amount(0.0),
            "dampening": options.amount(0.0),
            "weight_decay": options.amount(0.0),
            "nesterov": options.flag(),
            "maximize": options.flag(),
        },
        misfit=_sgd_misfit,
    ),
}

_WARMUP = {"warmup": options.count(0, least=0)}
SCHEDULES: Mapping[str, Word] = {
    "constant": Word(options=_WARMUP),
    "cosine": Word(options={**_WARMUP, "final": options.amount(0.0)}),
    "linear": Word(options={**_WARMUP, "final": options.amount(0.0)}),
    "exponential": Word(options={**_WARMUP, "final": options.positive(0.01)}),
}
