"""Whatever is proved holds in real networks. The networks come first, and the premises are equations that they meet."""

import itertools
import math
import random
import re
from collections import Counter, defaultdict

import torch
from torch import nn

from lossloom.compiler.reason import decide
from lossloom.compiler.reason.decide import is_provable

HEAD = """type X = real[2]  type L = class[3]  type M = class[3]
source xs : X  source labels : L = uniform()  source bits : bit = uniform()  source mixups : L
learner cls : X -> L  learner dsc : X -> bit  learner gen : L -> X  learner move : X -> X
learner next : L -> L  learner flip : bit -> bit  learner purity : L -> real  learner doubt : bit -> real
learner renamed : M -> real  process teacher : X -> X = ema(move)  random process noisy : X -> X
source firsts { draw x from xs  where cls(x) ~ L(0)  return x }
source blend = mix(labels, xs ; cls)
task T {
  draw x from xs  draw y from labels  draw b from bits  draw u from mixups  draw w from firsts  draw m from blend
"""
LEAVES = {
    "X": ["x", "w"],
    "L": ["y", "y", "u", "L(0)", "L([0.5, 0.3, 0.2])"],
    "bit": ["b", "b", "bit(1)", "bit(0.4)"],
    "real": ["real(0)", "real(1)"],
}
# For each type, the ways to make one from others.
CALLS = {
    "X": [
        ("gen({})", "L"),
        ("move({})", "X"),
        ("teacher({})", "X"),
        ("noisy({})", "X"),
        ("stop_gradient({})", "X"),
    ],
    "L": [
        ("cls({})", "X"),
        ("cls({})", "X"),
        ("next({})", "L"),
        ("argmax({})", "L"),
        ("temper({}, 4)", "L"),
        ("(0.7 * {} + 0.3 * {})", "L", "L"),
    ],
    "bit": [
        ("dsc({})", "X"),
        ("flip({})", "bit"),
        ("argmax({})", "bit"),
        ("(1 - {})", "bit"),
        ("({} * {})", "bit", "bit"),
    ],
    "real": [
        ("purity({})", "L"),
        ("renamed(M({}))", "L"),
        ("doubt({})", "bit"),
        ("cross_entropy({}, {})", "L", "L"),
        ("kl({}, {})", "L", "L"),
    ],
}
# These give equal values on equal wires only by luck. They are rare, since a statement with one is just left out.
RARE_CALLS = {"X": [("batch_mean({})", "X")], "real": [("known({})", "X")]}
DRAWN = {"x": "X", "w": "X", "y": "L", "u": "L", "b": "bit"}
POINTS = torch.tensor([[1.0, 0.2], [0.1, 0.9], [-0.6, -0.8]])
# Every label can be drawn, and so can a blend of two.
MIXUPS = torch.cat([torch.eye(3), torch.tensor([[0.0, 0.75, 0.25]])])
# Logits this large make probabilities that are exactly 0 or 1.
SURE = 1e6


class Network(nn.Module):
    def __init__(self, function, dropout=0.0):
        super().__init__()
        self.function, self.dropout, self.offset = function, nn.Dropout(dropout), nn.Parameter(torch.zeros(()))

    def forward(self, wire):
        return self.dropout(self.function(wire)) + self.offset


def networks(chance):
    """Several of them treat all labels alike, and probabilities otherwise."""
    cls_scale, dsc_scale, turn = chance.choice([1, 1, SURE]), chance.choice([1, SURE]), chance.choice([0, 1])
    return {
        "cls": Network(lambda x: cls_scale * x @ POINTS.T),
        "dsc": Network(lambda x: dsc_scale * (x[:, :1] - 0.33)),
        "gen": Network(lambda p: p @ POINTS),
        "move": Network(chance.choice([torch.neg, torch.abs, torch.clone]), dropout=0.5),
        "next": Network(lambda p: SURE * p.roll(turn, 1)),
        "flip": Network(lambda p: SURE * (p - 0.45)),
        "purity": Network(lambda p: p.square().sum(1, keepdim=True)),
        "renamed": Network(lambda p: p.amax(1, keepdim=True)),
        "doubt": Network(lambda p: p * (1 - p)),
        "noisy": lambda x: x + torch.randn_like(x),
    }


def every_draw():
    """A batch with every combination of the sources' rows. `firsts` has the point that `cls` labels 0."""
    x, y, b, u = torch.cartesian_prod(*(torch.arange(count) for count in (3, 3, 2, 4))).T
    return {
        "xs": [POINTS[x], POINTS[y]],
        "labels": [y, x],
        "bits": [b.float()],
        "mixups": [MIXUPS[u]],
        "firsts": [POINTS[torch.zeros_like(x)]],
    }


def random_term(chance, wire, depth):
    """A leaf, or a call's template with its arguments."""
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(LEAVES[wire])
    is_rare = wire in RARE_CALLS and chance.random() < 0.04
    template, *inputs = chance.choice(RARE_CALLS[wire] if is_rare else CALLS[wire])
    return (template, *(random_term(chance, given, depth - 1) for given in inputs))


def written(term, names=None):
    if isinstance(term, str):
        return (names or {}).get(term, term)
    return term[0].format(*(written(argument, names) for argument in term[1:]))


def values_of(objective, learners, terms):
    lets = " ".join(f"let wire{number} = {term}" for number, term in enumerate(terms))
    built = objective(f"{HEAD} {lets} law Any: move(x) ~ x }}", learners=learners, seed=0).eval()
    with torch.no_grad():
        wires = built(every_draw(), step=0).wires
        return [wires[f"wire{number}"] for number in range(len(terms))]


def true_equations(chance, objective, learners):
    """Pairs of random terms that the networks make equal on every draw."""
    depths = [1] * 20 + [2] * 20
    terms = list(dict.fromkeys((wire, random_term(chance, wire, depth)) for wire in CALLS for depth in depths))
    values = values_of(objective, learners, [written(term) for _, term in terms])
    equal = defaultdict(list)
    for (wire, term), value in zip(terms, values, strict=True):
        equal[wire, *(value.double().flatten() + 0.0).round(decimals=5).tolist()].append(term)
    pairs = [(term, chance.choice(group[:at])) for group in equal.values() for at, term in enumerate(group) if at]
    return [pair for pair in pairs if re.search(r"\b[xwyub]\b", " ".join(map(written, pair)))]


def near_miss(chance, equation):
    """The equation with other terms in the place of its draws."""
    names = {name: written(random_term(chance, wire, chance.choice([0, 1, 1, 2]))) for name, wire in DRAWN.items()}
    if chance.random() < 0.1:
        names["y"] = "m"
    return [written(side, names) for side in equation]


def problems(chance, objective):
    """Premises that one set of networks meets, each with a claim and whether it holds there. Most don't."""
    learners = networks(chance)
    equations = true_equations(chance, objective, learners)
    premises = [chance.sample(equations, 2) for _ in range(100)]
    claims = [near_miss(chance, first) for first, _ in premises]
    values = values_of(objective, learners, [side for claim in claims for side in claim])
    holds = [torch.allclose(left, right, atol=1e-4) for left, right in zip(values[::2], values[1::2], strict=True)]
    candidates = list(zip(premises, claims, holds, strict=True))
    return [problem for at, problem in enumerate(candidates) if at < 20 or not holds[at]]


def test_nothing_proved_fails_in_real_networks(objective, program, monkeypatch):
    monkeypatch.setattr(decide, "_QUICK_STEPS", 25)
    outcomes, wrong = Counter(), []
    for seed in range(5):
        for premises, claim, holds in problems(random.Random(seed), objective):
            lines = [f"assume P{at}: {' ~ '.join(map(written, premise))}" for at, premise in enumerate(premises)]
            text = " ".join([*lines, "assume Any: covers(mixups)", f"claim C: {' ~ '.join(claim)}"])
            task = program(f"{HEAD} {text} }}").task()
            is_proved = is_provable(task, task.claims[0], 5)
            outcomes[is_proved, holds] += 1
            if is_proved and not holds:
                wrong.append(text)
    assert not wrong
    assert min(outcomes[True, True], outcomes[False, False]) > 20


def random_objective(chance, depth):
    """Text that is both a formula of the language and one of Python."""
    if depth == 0 or chance.random() < 0.15:
        return chance.choice(["A", "A", "A", "B", "B", "0", "0.5", "2", "step"])
    one, other = random_objective(chance, depth - 1), random_objective(chance, depth - 1)
    binary = [f"({one} {sign} {other})" for sign in "+++-**"] + [f"min({one}, {other})", f"max({one}, {other})"]
    unary = [f"{name}({one})" for name in ("exp", "abs", "sin", "cos", "tanh")]
    guarded = [f"log(1 + abs({one}))", f"sqrt(abs({one}))", f"({one} / (1 + abs({other})))", f"({one} ** 2)"]
    return chance.choice(2 * binary + unary + guarded)


def test_a_law_is_a_premise_only_if_every_optimum_meets_it(program):
    functions = {name: getattr(math, name) for name in ("exp", "sin", "cos", "tanh", "log", "sqrt")}
    chance, outcomes = random.Random(0), Counter()
    for _ in range(120):
        formula, weight = f"0 * (A + B) + {random_objective(chance, 2)}", chance.choice([1, 1, 1, 0.5, -1])
        task = program(f"""source s : real  learner f : real -> real  learner g : real -> real
            task T {{ law A on s: f ~ id with weight = {weight}  law B on s: g ~ id
            objective = {formula}  claim C on s: f ~ id }}""").task()
        is_proved = is_provable(task, task.claims[0], 5)
        outcomes[is_proved] += 1
        for step in (1, 3) if is_proved else ():
            totals = {
                (a, b): eval(formula, functions, {"A": weight * a, "B": b, "step": step})
                for a, b in itertools.product([0, 0.1, 1, 4], repeat=2)
            }
            best = min(totals.values())
            assert all(a == 0 for (a, _), total in totals.items() if total == best), (formula, weight)
    assert min(outcomes.values()) > 20
