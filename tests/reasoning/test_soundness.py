"""Nothing that is proved fails in a small model, and the checker rejects a proof that is tampered with."""

import itertools
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lossloom.compiler import load_program
from lossloom.compiler.graph.diagram import Builder
from lossloom.compiler.reason import proofs
from lossloom.compiler.reason.checker import InvalidProof, check
from lossloom.compiler.reason.decide import Proved, decide, is_provable

# x and y are independent draws from s, p and q are one joint draw, and u is one sample of r(x).
HEAD = """type T source s : T source pair : (T, T) process f : T -> T process g : (T, T) -> T random process r : T -> T
task Task { draw x from s draw y from s draw p, q from pair let u = r(x) """
LEAVES = st.sampled_from("xxyypqu")
TERMS = st.recursive(
    LEAVES, lambda inner: st.tuples(st.sampled_from("ffr"), inner) | st.tuples(st.just("g"), inner, inner), max_leaves=2
)
SIGNS = st.sampled_from(["~", "~", "~~"])
SUBSETS = [(0,), (1,), (0, 1)]
MODELS = list(
    itertools.product(
        SUBSETS,
        [((0, 1),), ((0, 0), (1, 1)), ((0, 1), (1, 0)), ((0, 0), (0, 1))],
        itertools.product((0, 1), repeat=2),
        itertools.product((0, 1), repeat=4),
        [((0,), (1,)), ((0, 1), (0, 1)), ((0, 1), (0,)), ((1,), (0,))],
    )
)


def written(term):
    return term if isinstance(term, str) else f"{term[0]}({', '.join(map(written, term[1:]))})"


def renamed(term, names):
    return names.get(term, term) if isinstance(term, str) else (term[0], *(renamed(part, names) for part in term[1:]))


def holds(left, sign, right, model):
    """By summing over every outcome of every draw and every random call."""
    support, pairs, f, g, r = model

    def chances(term, wires):
        if isinstance(term, str):
            return {wires[term]: 1.0}
        found = Counter()
        for outcome in itertools.product(*(chances(part, wires).items() for part in term[1:])):
            (a, first), (b, second) = (*outcome, (0, 1.0))[:2]
            for value in (results := {"f": [f[a]], "g": [g[2 * a + b]], "r": r[a]}[term[0]]):
                found[value] += first * second / len(results)
        return found

    totals = Counter(), Counter()
    for x, y, (p, q) in itertools.product(support, support, pairs):
        for u in r[x]:
            sides = [chances(side, {"x": x, "y": y, "p": p, "q": q, "u": u}) for side in (left, right)]
            if sign == "~" and len({*sides[0], *sides[1]}) > 1:
                return False
            for total, side in zip(totals, sides, strict=True):
                total.update({value: chance / len(r[x]) for value, chance in side.items()})
    return totals[0] == totals[1]


@st.composite
def problems(draw):
    """The claim is a near miss of a premise, since a random one is seldom close to provable."""
    premises = draw(st.lists(st.tuples(TERMS, SIGNS, TERMS), min_size=1, max_size=2))
    left, _, right = premises[0]
    names, context = draw(st.dictionaries(LEAVES, TERMS, max_size=2)), draw(TERMS)
    hole = draw(LEAVES)
    sides = [
        renamed(context, {hole: renamed(side, names)}) if hole in written(context) else renamed(side, names)
        for side in (left, right)
    ]
    return premises, (sides[0], draw(SIGNS), sides[1])


def test_nothing_proved_fails_in_a_small_model(write):
    outcomes = Counter()

    @settings(max_examples=250)
    @given(problems())
    def check_one(problem):
        premises, claim = problem
        lines = [
            f"{word} N{n}: {written(a)} {sign} {written(b)}"
            for n, (word, (a, sign, b)) in enumerate([*(("assume", p) for p in premises), ("claim", claim)])
        ]
        task = load_program(write(HEAD + " ".join(lines) + " }")).task()
        outcomes[is_proved := is_provable(task, task.claims[0], 1)] += 1
        if is_proved:
            assert all(holds(*claim, model) for model in MODELS if all(holds(*premise, model) for premise in premises))

    check_one()
    assert min(outcomes[True], outcomes[False]) > 30


@pytest.fixture(scope="module")
def theorems():
    tasks = [load_program("theorems").task(name) for name in ("FromSplit", "CoveredLens", "Strong")]
    verdicts = [decide(task, claim, 60) for task in tasks for claim in task.claims]
    assert all(isinstance(verdict, Proved) for verdict in verdicts)
    return [checked for verdict in verdicts for checked in verdict.proofs]


def changed(items, position, item):
    return (*items[:position], *([] if item is None else [item]), *items[position + 1 :])


def corruptions(proof):
    for at, lemma in enumerate(proof.lemmas):
        for number, step in enumerate(lemma.steps):
            for wrong in (
                replace(step, forward=not step.forward),
                replace(step, rule=10**6),
                replace(step, path=(*step.path, 0)),
                None,
            ):
                yield replace(
                    proof, lemmas=changed(proof.lemmas, at, replace(lemma, steps=changed(lemma.steps, number, wrong)))
                )
    for at, derived in enumerate(proof.derived):
        left, right = derived.fact.left, derived.fact.right
        facts = [replace(derived.fact, left=right)] + [replace(derived.fact, left=((Fraction(1), left[0][1]),))] * len(
            left[1:]
        )
        for wrong in [replace(derived, fact=fact) for fact in facts] + [
            replace(derived, source=None, reason=proofs.Restated())
        ]:
            yield replace(proof, derived=changed(proof.derived, at, wrong))


def test_a_corrupted_proof_is_rejected(theorems):
    tried = 0
    for checked in theorems:
        for wrong in corruptions(checked.proof):
            tried += 1
            with pytest.raises(InvalidProof):
                check(wrong, checked.premises, checked.goal)
    assert tried > 150


def test_a_proof_of_one_goal_is_not_one_of_another(theorems):
    for one, other in itertools.permutations(theorems[:4], 2):
        with pytest.raises(InvalidProof):
            check(one.proof, one.premises, other.goal)


def test_the_checker_itself_keeps_independent_samples_apart(program):
    task = program(
        "type T source s : T process g : (T, T) -> T task A { draw x from s draw y from s "
        "assume L: g(x, y) ~ x claim C: g(y, x) ~ y }"
    ).task()
    (checked,) = decide(task, task.claims[0], 60).proofs
    builder = Builder(checked.goal.sides.dom[:1])
    merged = builder.finish(builder.splice(checked.goal.sides, (0, 0)))
    with pytest.raises(InvalidProof, match="not its rule"):
        check(
            proofs.Proof((proofs.Lemma(merged, (proofs.Step(0, True, ()),)),)),
            checked.premises,
            proofs.Rule("C", merged),
        )
