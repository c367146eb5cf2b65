"""The compiler's words and the runtime's implementations stay in step."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

from lossloom.compiler.schedule import compound, lower
from lossloom.compiler.words import ARCHITECTURES, BOXES, PROCESSES, SOURCES, architectures, boxes, training
from lossloom.runtime import Trainer
from lossloom.runtime.nets import layers
from lossloom.runtime.ops import OPERATORS
from lossloom.runtime.step.known import Effect
from lossloom.runtime.train import optimizers


def test_the_tables_have_the_same_keys():
    assert (
        {name for name, word in boxes.WORDS.items() if not word.operator + word.implementation}
        <= lower.LOWERINGS.keys()
        <= boxes.WORDS.keys()
    )
    assert boxes.FORMULA_FUNCTIONS.keys() == compound.FUNCTIONS.keys() - {"sum", "product", "power"}
    assert set(architectures.ACTIVATIONS) == layers.ACTIVATIONS.keys()
    assert training.OPTIMIZERS.keys() == optimizers.OPTIMIZERS.keys()
    assert training.SCHEDULES.keys() == optimizers.SCHEDULES.keys()


def test_every_operator_that_the_scheduler_names_exists():
    source = "".join(path.read_text() for path in Path(lower.__file__).parent.glob("*.py"))
    assert set(re.findall(r'apply\("(\w+)"', source)) <= OPERATORS.keys()
    assert {word.operator for word in BOXES.values() if word.operator} <= OPERATORS.keys()


@pytest.mark.parametrize("words", [BOXES, ARCHITECTURES, PROCESSES, SOURCES])
def test_each_word_has_help_and_its_implementation_exists(words):
    assert all(word.help for word in words.values())
    assert all(callable(resolve_name(word.implementation)) for word in words.values() if word.implementation)
    if words is not BOXES:
        assert {name for name, word in words.items() if not word.implementation} <= {"python", "ema"}


@pytest.mark.parametrize("name", training.OPTIMIZERS)
def test_an_optimizer_has_torchs_own_defaults(name):
    theirs = inspect.signature(optimizers.OPTIMIZERS[name]).parameters
    assert all(option.default == theirs[key].default for key, option in training.OPTIMIZERS[name].options.items())


@pytest.mark.parametrize("name", [name for name, count in boxes.FORMULA_FUNCTIONS.items() if count == 1])
def test_each_function_of_an_objective(objective, name):
    made = objective(f"source s : real learner f : real -> real task T {{ law A on s: f ~ 1 objective = {name}(A) }}")
    losses = made({"s": [torch.randn(3, 1)]})
    torch.testing.assert_close(losses.total, getattr(torch, name)(losses.laws["A"]))


@pytest.mark.parametrize(
    "declaration",
    [
        "V -> L",
        "() -> (P, L, gaussian[V])",
        "(V, L, bit) -> (real, real[2, 3])",
        "P -> (L, gaussian[V])",
        "(V, L) -> P",
        "P -> P",
        "(P, L, P) -> (P, V)",
        "P -> gaussian[P]",
        "(P, image[3, 1, 40]) -> image[1, 2, 1]",
        "(P, V) -> P = linear(bias = false)",
        'P -> P = mlp(hidden = [4, 4], activation = "tanh", norm = layer)',
        "P -> V = cnn(channels = [4, 4, 4, 4, 4, 4], kernel = 5, norm = group)",
        "V -> P = deconv(channels = [4, 4, 4, 4, 4], kernel = 2, hidden = [6])",
        "V -> P = deconv(channels = 4, kernel = 1)",
    ],
)
def test_a_built_in_network_fits_any_signature_learns_and_can_be_stacked(objective, declaration):
    dom = declaration.partition(" ->")[0]
    made = objective(f"""type P = image[2, 9, 14] type V = real[5] type L = class[3] source s : {dom.replace("()", "V")}
        learner f : {declaration} task T {{ draw x from s let y = f({"x" * (dom != "()")}) law A: y ~ 0 }}""")
    draws = {"s": [[torch.rand(4, *wire.shape) for wire in made.sources["s"].cod]]}
    trainer = Trainer(made, lr=3e-4)
    losses = [trainer.step(draws) for _ in range(4)]
    assert losses[-1].total < losses[0].total
    assert all(weight.grad is not None for weight in made.parameters())
    assert dom == "()" or made.planner.trace("f", False).effect is Effect.ROWWISE
