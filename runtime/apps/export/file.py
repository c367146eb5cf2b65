"""Assembles the exported file."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from torch import nn

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.explain.document import formulas_text
from lossloom.compiler.graph.diagram import Box, Kind, Spec
from lossloom.compiler.graph.program import Program, follows
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.compiler.words.providers import default_architecture
from lossloom.runtime.apps.export.carry import Library
from lossloom.runtime.apps.export.forward import Forward
from lossloom.runtime.nets.holder import Function
from lossloom.runtime.nets.layers import Port
from lossloom.runtime.step.averages import followed_learners
from lossloom.runtime.step.batches import layouts_of
from lossloom.runtime.step.modules import make_module, weight_sets
from lossloom.runtime.user_code import loading

_UNUSED = (("norm", "auto"), ("dropout", 0.0))
_TEMPLATE = '''
# How to make each box. One with None must be passed in.
LEARNERS = {{{learners}}}
PROCESSES = {{{processes}}}
# No law trains these, so they stay in evaluation mode.
FIXED = {fixed!r}


class Objective(nn.Module):
    """`learners` may give your own modules for learners and processes. `seed` is that of the built-in noise."""

    def __init__(self, learners=None, seed=None):
        super().__init__()
        self.learners, self.processes = make_boxes(learners or {{}}, LEARNERS, PROCESSES)
        require_ties(self.boxes(), {ties!r}){copies}
        self.seed = torch.initial_seed() if seed is None else seed
        self.train()

    def boxes(self):
        return {{**self.learners, **self.processes}}

    def train(self, mode=True):
        super().train(mode)
        for name in FIXED:
            self.boxes()[name].eval()
        return self

    def forward(self, draws, step=None):
        """`draws` has each source's batches in a list. With a `step`, built-in noise is a function of it."""
        like = next((weight for weight in self.parameters() if weight.is_floating_point()), torch.zeros(()))
        boxes = self.boxes()
{body}

    def load_run(self, run, stage=None):
        """Loads the weights of a run folder, after its last stage or after `stage`."""
        stage = stage or json.loads(Path(run, "run.json").read_text(encoding="utf-8"))["stages"][-1]["name"]
        modules = Modules(self.boxes())
        modules.train()
        load_weights(modules, Path(run, "weights", f"{{stage}}.safetensors"), list(modules))
        return self.train(self.training)
{after_step}'''
_COPIES = """
        self.moving_copies = MovingCopies({following!r})
        for name, (learner, _) in self.moving_copies.pairs.items():
            self.processes[name] = moving_copy(self.learners[learner])
        self.moving_copies.start_at_first_call(self.moving_copies.pairs, self.boxes())"""
_AFTER_STEP = '''
    def after_step(self):
        """Updates the moving copies now. Otherwise they follow at the first call after an optimizer's step."""
        self.moving_copies.update(self.boxes())

    def state_dict(self, *args, **kwargs):
        self.moving_copies.catch_up(self.boxes())
        return super().state_dict(*args, **kwargs)

    def __call__(self, *args, **kwargs):
        self.moving_copies.catch_up(self.boxes())
        losses = super().__call__(*args, **kwargs)
        self.moving_copies.note_call(self.boxes())
        return losses
'''


def export_task(program: Program, task: Task, out: Path | None) -> str:
    """It imports the user's Python, to see which of its modules share parameters."""
    boxes = task.boxes(Kind.LEARNER, Kind.PROCESS)
    boxes |= {learner.name: learner for box in boxes.values() if (learner := follows(box))}
    plan(task)
    for box in (box for box in task.mentions.values() if any(wire.kind == "text" for wire in box.dom + box.cod)):
        hint = "use `build` from Python, which gives the same objective as a module"
        raise fault("misfit", f"`{box.name}` has a text wire, which needs lossloom's decoding", box.span, hint)
    following = followed_learners(boxes)
    own = {
        name: make_module(box, {})
        for name, box in boxes.items()
        if isinstance(box.spec, Spec) and box.spec.name == "python"
    }
    sets, shared = weight_sets(own)
    schedule = plan(task, Setting(Goal.LOSS, weights=sets))
    library = Library()
    forward = Forward(schedule, boxes, library.names)
    trained = frozenset[str]().union(*schedule.trains.values())
    fixed = [name for name, box in boxes.items() if _is_fixed(box, trained.isdisjoint(sets.get(name, [name])))]
    folder = out.resolve().parent if out else Path.cwd()

    aliases = [
        f"{local} = adapted({_callee(boxes[name], name in own)}, "
        f"{', '.join(str(wire.shape) for wire in boxes[name].cod)})"
        for name, local in forward.callees.items()
    ]
    makers = {
        kind: "".join(
            f"{name!r}: {_maker(box, own, folder)},"
            for name, box in boxes.items()
            if box.kind is kind and name not in following
        )
        for kind in (Kind.LEARNER, Kind.PROCESS)
    }
    code = _TEMPLATE.format(
        learners=makers[Kind.LEARNER],
        processes=makers[Kind.PROCESS],
        ties=[name for name in shared if "+" in name],
        fixed=fixed,
        copies=_COPIES.format(following=following) if following else "",
        after_step=_AFTER_STEP if following else "",
        body=textwrap.indent("\n".join([*aliases, "", *forward.lines(fixed)]), " " * 8),
    )
    imports, definitions = library.needed_by(code)
    rule = "# The operators and networks that the objective uses."
    return _formatted("\n\n".join([_docstring(program, task), "\n".join(imports), code, rule, *definitions]))


def _callee(box: Box, is_own: bool) -> str:
    if is_own and any(wire.fields for wire in box.dom + box.cod):
        return f"on_fields(boxes[{box.name!r}], {layouts_of(box.dom)}, {layouts_of(box.cod)})"
    return f"boxes[{box.name!r}]"


def _is_fixed(box: Box, is_untrained: bool) -> bool:
    return not box.random if box.kind is Kind.PROCESS else is_untrained


def _maker(box: Box, own: Mapping[str, nn.Module], folder: Path) -> str:
    if box.name in own:
        assert isinstance(box.spec, Spec)
        return f"lambda: {_python(box.spec, own[box.name], folder)}"
    if isinstance(box.spec, Spec) and box.provider in ("augment", "warp", "resize"):
        given = {"size": box.cod[0].shape[1:]} if box.provider == "resize" else box.spec.options
        return f"lambda: {box.provider.title()}({', '.join(f'{name}={value!r}' for name, value in given.items())})"
    if box.kind is Kind.PROCESS or box.provider == "pretrained":
        return "None"
    spec = box.spec if isinstance(box.spec, Spec) else default_architecture(box.dom, box.cod)
    inputs, outputs = (
        ", ".join(f"{Port.__name__}({wire.shape}{', is_image=True' * (wire.kind == 'image')})" for wire in side)
        for side in (box.dom, box.cod)
    )
    options = ", ".join(f"{name}={value!r}" for name, value in spec.options.items() if (name, value) not in _UNUSED)
    return f"lambda: {spec.name}([{inputs}], [{outputs}], {options})"


def _python(spec: Spec, made: nn.Module, folder: Path) -> str:
    target, (found, options) = spec.options["target"], loading.load(spec)
    is_file = isinstance(target.home, Path)
    home = (
        f"python_file({Path(os.path.relpath(target.home, folder)).as_posix()!r})"
        if is_file
        else f"importlib.import_module({target.home!r})"
    )
    name, keywords = f"{home}.{target.name}", f"**{options!r}" * bool(options)
    if isinstance(made, Function) and isinstance(made.function, partial) and made.function.func is found:
        return f"lambda *wires: {name}(*wires, {keywords})"
    return name if made is found else f"{name}({keywords})"


def _docstring(program: Program, task: Task) -> str:
    text = (
        f"The task {task.name} of {program.files[0].path.name}, written by `lossloom compile`.\n\n"
        "    objective = Objective()  # or Objective().load_run(folder)\n"
        '    objective({"source": [batch]}).total.backward()\n\n'
        f"{formulas_text(task, None)}\n"
    )
    escaped = text.encode("utf-8", "backslashreplace").decode().replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'"""{escaped}"""'


def _formatted(code: str) -> str:
    for command in (["check", "--select=I", "--fix", "--quiet"], ["format"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", "--line-length=110", "-"]
        code = subprocess.run(arguments, input=code, capture_output=True, encoding="utf-8", check=True).stdout
    return code
