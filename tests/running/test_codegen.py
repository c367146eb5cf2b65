import ast
import gc
import inspect
import linecache
import time
import traceback
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lossloom.compiler import load_program
from lossloom.compiler.schedule.plan import plan
from lossloom.runtime import LossloomError, Trainer, build
from lossloom.runtime.nets.holder import Function
from lossloom.runtime.step.codegen import CodeGenerator
from lossloom.runtime.step.source import Namer, call_text, literal, wrapped

TASK = """type X = real[4] source data : X learner encode : X -> X learner decode : X -> X
task T { draw x from data let code = encode(x) law Reconstruct: decode(code) ~ x }"""


class Spy(nn.Linear):
    def __init__(self, look):
        super().__init__(4, 4)
        self.look = look

    def forward(self, x):
        self.look(x)
        return super().forward(x)


def batch():
    return {"data": [torch.randn(3, 4)]}


def test_the_source_is_in_the_users_names():
    assert build(text=TASK).forward_source() == (
        "def forward(inputs, encode, decode):\n"
        '    x = inputs.draw("data", 0)\n'
        "    code = encode(x)\n"
        "    Reconstruct = mean(mse(decode(code), x))\n"
        '    return {"x": x, "code": code, "Reconstruct": Reconstruct}\n'
    )


@pytest.mark.parametrize(
    "run", [lambda objective: objective(batch()), lambda objective: Trainer(objective).step(batch())]
)
def test_a_traceback_passes_through_the_users_own_line(run):
    objective = build(text=TASK, learners={"encode": Spy(lambda x: 1 / 0)})
    with pytest.raises(LossloomError, match="calling `encode`") as caught:
        run(objective)
    linecache.checkcache()
    assert "code = encode(x)" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_a_debugger_sees_the_source_and_the_wires():
    seen = {}

    def look(code):
        frame = next(record.frame for record in inspect.stack(0) if record.filename.startswith("<lossloom"))
        seen.update(source=inspect.getsource(frame), code=frame.f_locals["code"].clone(), given=code)

    objective = build(text=TASK, learners={"decode": Spy(look)})
    objective(batch())
    assert seen["source"] == objective.forward_source()
    assert torch.equal(seen["code"], seen["given"])


def test_the_source_is_forgotten_with_its_objective():
    before = set(linecache.cache)
    objective = build(text=TASK)
    objective(batch())
    (file,) = (file for file in linecache.cache.keys() - before if file.startswith("<lossloom"))
    del objective
    gc.collect()
    assert file not in linecache.cache


def test_an_unnamed_value_is_freed_after_its_last_use():
    results, alive = [], []

    def step(x):
        alive.append(sum(result() is not None for result in results))
        results.append(weakref.ref(y := x + 1))
        return y

    text = f"source s : real learner p : real -> real task T {{ law A on s: {' ; '.join(['p'] * 200)} ~ id }}"
    assert build(text=text, learners={"p": Function(step)})({"s": [torch.zeros(2, 1)]}).total == 200**2
    assert max(alive) <= 2


def test_generation_is_linear_in_the_length_of_a_chain(write):
    def seconds(length):
        chain = " ; ".join(["f"] * length)
        path = write(f"source s : real learner f : real -> real task T {{ law A on s: {chain} ~ id }}")
        schedule, times = plan(load_program(path).task()), []
        for _ in range(3):
            start = time.process_time()
            (function,) = CodeGenerator(schedule).phases(schedule.kept)
            compile(function.text, "forward", "exec")
            times.append(time.process_time() - start)
        return min(times)

    assert seconds(4000) < 24 * seconds(500)


def test_names_that_python_or_the_generated_code_use_keep_their_meaning():
    text = """source s : real learner inputs : real -> real learner mean : real -> real learner def_ : real -> real
    task T { draw torch from s let mse = inputs(torch) let lambda = mean(mse) let __debug__ = def_(lambda) + 1
             let forward = __debug__ * 2 law None: __debug__ ~ torch }"""
    double = {name: Function(lambda x: 2 * x) for name in ("inputs", "mean", "def_")}
    losses = build(text=text, learners=double)({"s": [torch.ones(2, 1)]})
    assert losses.laws["None"] == 64
    assert [losses.wires[name][0].item() for name in ("mse", "lambda", "forward")] == [2, 4, 18]


PLAIN_DATA = st.recursive(
    st.text() | st.sampled_from(['"', "\\", "'\"", "),(", "\\'"]) | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(st.text(), PLAIN_DATA, max_size=4), PLAIN_DATA, st.sampled_from([0, 100, 130]))
def test_data_comes_back_from_its_source_however_it_is_wrapped(options, value, margin):
    options.pop("__debug__", None)
    source = wrapped(call_text("echo", [literal(value)], options), " " * margin).strip()
    assert eval(source, {"echo": lambda value, /, **options: (value, options), "torch": torch}) == (value, options)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["ﬁ", "fi", "if", "a", "a_2", "x²", "__x"])))
def test_any_text_gives_distinct_variables(texts):
    namer = Namer([])
    names = [namer.fresh(text) for text in texts]
    assert [ast.parse(name, mode="eval").body.id for name in names] == names
    assert len(set(names)) == len(texts)
