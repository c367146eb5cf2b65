"""Assembles the standalone Python file that `lossloom compile` writes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.explain.document import formulas_text
from lossloom.compiler.graph.diagram import Box, Kind, Spec
from lossloom.compiler.graph.program import Program, follows
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.batch_groups import batch_groups
from lossloom.compiler.schedule.ir import Op, Role, Schedule
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.compiler.types import IMAGE_KIND, Type, Types
from lossloom.compiler.words import ARCHITECTURES, default_architecture, is_plugin
from lossloom.runtime.apps.export.carry import Library
from lossloom.runtime.nets.holder import Function
from lossloom.runtime.nets.layers import Port
from lossloom.runtime.step.averages import followed_learners
from lossloom.runtime.step.batches import layouts_of
from lossloom.runtime.step.codegen import CodeGenerator, FunctionSource
from lossloom.runtime.step.modules import make_module, weight_sets
from lossloom.runtime.step.source import INDENT, call_text, dict_text, literal, wrapped
from lossloom.runtime.step.words import ports, try_plugin_boxes
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.tensors import WireSpec
from lossloom.runtime.user_code import loading

# The options that are left out of a network's call, since they are its defaults.
_DEFAULT_OPTIONS = (("norm", "auto"), ("dropout", 0.0))
_TEMPLATE = '''{forward}

# How to make each box. One with None must be passed in.
{learners}
{processes}
# No law trains these, so they stay in evaluation mode.
{fixed}
# The draws that must be of one batch size.
{groups}


def source_types():
{sources}


class Objective(nn.Module):
    """`learners` may give your own modules for learners and processes. `seed` is that of the built-in noise."""

    def __init__(self, learners=None, seed=None):
        super().__init__()
        self.learners, self.processes = make_boxes(learners or {{}}, LEARNERS, PROCESSES)
{ties}{copies}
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
_LIBRARY_HEADING = "# The operators and networks that the objective uses."
_MOVING_COPIES = """
{moving_copies}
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
    """The exported file's text. Exporting imports the user's Python, to see which modules share parameters."""
    boxes = task.boxes(Kind.LEARNER, Kind.PROCESS)
    boxes |= {learner.name: learner for box in boxes.values() if (learner := follows(box))}
    plan(task)  # A task that can't run is refused before any of the user's code is.
    _require_no_text(task)
    try_plugin_boxes(task)
    user_modules = {name: make_module(box, {}) for name, box in boxes.items() if box.provider == "python"}
    weights, parameter_sets = weight_sets(user_modules)
    groups = batch_groups(task)
    group_of_draw = {draw: number for number, group in enumerate(groups, 1) for draw in group}
    setting = Setting(Goal.LOSS, weights=weights, batches=group_of_draw)
    schedule = _without_spare_wires(plan(task, setting))
    generator = CodeGenerator(schedule)
    (forward,) = generator.phases(schedule.kept)

    followed = followed_learners(boxes)
    folder = out.resolve().parent if out else Path.cwd()
    factories: dict[Kind, dict[str, str]] = {Kind.LEARNER: {}, Kind.PROCESS: {}}
    for name, box in boxes.items():
        if name not in followed:
            factories[box.kind][name] = _factory_source(box, user_modules, folder)
    trained = frozenset[str]().union(*schedule.trains.values())
    fixed = [name for name, box in boxes.items() if _is_fixed(box, trained.isdisjoint(setting.weights_of(name)))]
    sources = {name: _specs_source(box.cod) for name, box in task.boxes(Kind.SOURCE).items()}
    ties = [name for name in parameter_sets if "+" in name]  # A set that modules share is named `f+g`.
    moving_copies = _method_body(f"self.moving_copies = MovingCopies({literal(followed)})")
    code = _TEMPLATE.format(
        forward=forward.text,
        learners=wrapped(f"LEARNERS = {dict_text(factories[Kind.LEARNER])}"),
        processes=wrapped(f"PROCESSES = {dict_text(factories[Kind.PROCESS])}"),
        fixed=wrapped(f"FIXED = {literal(fixed)}"),
        sources=wrapped(f"return {dict_text(sources)}", INDENT),
        groups=wrapped(f"BATCH_GROUPS = {literal(groups)}"),
        ties=_method_body(f"require_ties(self.boxes(), {literal(ties)})"),
        copies=_MOVING_COPIES.format(moving_copies=moving_copies) if followed else "",
        body=_method_body(
            *_call_statements(forward, task, schedule, user_modules), *_return_statements(schedule, generator.variables)
        ),
        after_step=_AFTER_STEP if followed else "",
    )
    imports, definitions = Library().needed_by(code)
    parts = [f"{_docstring(program, task)}\n\n{imports}", code.rstrip(), _LIBRARY_HEADING, *definitions]
    return "\n\n\n".join(parts) + "\n"


def _require_no_text(task: Task) -> None:
    for box in task.mentions.values():
        if any(wire.tokenizer for wire in box.dom + box.cod):
            hint = "use `build` from Python, which gives the same objective as a module"
            raise user_error("misfit", f"`{box.name}` has a text wire, which needs lossloom's decoding", box.span, hint)


def _without_spare_wires(schedule: Schedule) -> Schedule:
    """The schedule without the named wires that no law needs."""
    computed = {slot for op in schedule.ops for slot in op.outputs}
    wires = {name: slots for name, slots in schedule.wires.items() if computed.issuperset(slots)}
    return replace(schedule, wires=wires, spare=())


def _method_body(*statements: str) -> str:
    return "\n".join(wrapped(statement, INDENT + INDENT) for statement in statements)


def _call_statements(
    forward: FunctionSource, task: Task, schedule: Schedule, user_modules: Mapping[str, nn.Module]
) -> list[str]:
    """The statements that call `forward`."""
    reader = "NoisyInputs" if any(op.role is Role.NOISE for op in schedule.ops) else "Inputs"
    callees = [f"{name}={_callee_source(op, op.name in user_modules)}" for name, op in forward.callees.items()]
    seed = "self.seed"
    if task.has_noise:
        seed = 'int(torch.randint(2**62, (), device="cpu")) if step is None else self.seed'
    return [
        f"seed = {seed}",
        f"inputs = {reader}(draws, source_types(), BATCH_GROUPS, like, seed, step)",
        f"values = {call_text(forward.name, ['inputs', *callees])}",
    ]


def _callee_source(call: Op, is_user_module: bool) -> str:
    assert call.box
    box = call.box
    module = f"boxes[{literal(box.name)}]"
    arguments = [literal(box.name), module, literal([wire.shape for wire in box.cod])]
    if call.evaluating:
        arguments.append("evaluating=True")
    if is_user_module and any(wire.fields for wire in box.dom + box.cod):
        arguments.append(
            f"function=on_fields({module}, {literal(layouts_of(box.dom))}, {literal(layouts_of(box.cod))})"
        )
    return call_text("BoxCall", arguments)


def _return_statements(schedule: Schedule, variables: Mapping[int, str]) -> list[str]:
    """The statements that make the `Losses` from what `forward` returned."""

    def value(*slots: int) -> str:
        listed = ", ".join(f"values[{literal(variables[slot])}]" for slot in slots)
        return listed if len(slots) == 1 else f"({listed})"

    assert schedule.total is not None
    statements = [
        f"laws = {dict_text({name: value(slot) for name, slot in schedule.laws.items()})}",
        f"wires = {dict_text({name: value(*slots) for name, slots in schedule.wires.items()})}",
    ]
    total = value(schedule.total)
    if schedule.plain:
        return [*statements, f"return Losses({total}, laws, wires)"]
    routes = []
    for backward in schedule.phases[0].backwards:
        parameters = call_text("parameters_in", ["boxes", *map(literal, sorted(backward.weights))])
        routes.append(f"Route({value(backward.loss)}, {parameters})")
    return [
        *statements,
        "# Each backward pass reaches only the parameters that its laws train.",
        f"routes = [{', '.join(routes)}]",
        f"return Losses(routed({total}, routes, {{}}), laws, wires)",
    ]


def _specs_source(types: Types) -> str:
    return f"[{', '.join(spec_source(runtime_type(wire).spec) for wire in types)}]"


def spec_source(spec: WireSpec) -> str:
    arguments = [literal(spec.name), literal(spec.shape), spec.convert.__name__]
    if spec.fields:
        fields = (f"({literal(name)}, {spec_source(field)})" for name, field in spec.fields)
        arguments.append(f"[{', '.join(fields)}]")
    return call_text("WireSpec", arguments)


def _is_fixed(box: Box, is_untrained: bool) -> bool:
    """Whether the box's module stays in evaluation mode."""
    return not box.random if box.kind is Kind.PROCESS else is_untrained


def _factory_source(box: Box, user_modules: Mapping[str, nn.Module], folder: Path) -> str:
    """The source of a function that makes the box's module, or "None" if the caller must pass one in."""
    if box.name in user_modules:
        assert isinstance(box.spec, Spec)
        return f"lambda: {_user_object_source(box.spec, user_modules[box.name], folder)}"
    if isinstance(box.spec, Spec) and box.provider in ("augment", "warp", "resize"):
        options = {"size": box.cod[0].shape[1:]} if box.provider == "resize" else box.spec.options
        return f"lambda: {call_text(box.provider.title(), [], options)}"
    if box.kind is Kind.PROCESS or box.provider == "pretrained":
        return "None"
    spec = box.spec if isinstance(box.spec, Spec) else default_architecture(box.dom, box.cod)
    if is_plugin(spec.name):
        return _plugin_factory_source(box, spec)
    sides = [f"[{', '.join(map(_port_source, side))}]" for side in (box.dom, box.cod)]
    options = {name: value for name, value in spec.options.items() if (name, value) not in _DEFAULT_OPTIONS}
    return f"lambda: {call_text(spec.name, sides, options)}"


def _plugin_factory_source(box: Box, spec: Spec) -> str:
    """Another package's architecture is imported from that package, with all of its options."""
    if any(isinstance(value, Path) for value in spec.options.values()):
        message = f"`{spec.name}` reads a path, which an exported file can't carry"
        raise user_error(
            "misfit", message, spec.span, "use `build` from Python, which gives the same objective as a module"
        )
    function = call_text("resolve_name", [literal(ARCHITECTURES[spec.name].implementation)])
    return f"lambda: {call_text(function, [repr(ports(box.dom)), repr(ports(box.cod))], spec.options)}"


def _port_source(wire: Type) -> str:
    return call_text(Port.__name__, [literal(wire.shape)], {"is_image": True} if wire.kind is IMAGE_KIND else {})


def _user_object_source(spec: Spec, module: nn.Module, folder: Path) -> str:
    """An expression that gives the same `module` as this `python(...)` did."""
    target = spec.options["target"]
    imported, options = loading.load(spec)
    if isinstance(target.home, Path):
        home = f"python_file({literal(Path(os.path.relpath(target.home, folder)).as_posix())})"
    else:
        home = f"importlib.import_module({literal(target.home)})"
    name = f"{home}.{target.name}"
    if isinstance(module, Function) and isinstance(module.function, partial) and module.function.func is imported:
        return call_text("partial", [name], options)
    return name if module is imported else call_text(name, [], options)


def _docstring(program: Program, task: Task) -> str:
    text = (
        f"The task {task.name} of {program.files[0].path.name}, written by `lossloom compile`.\n\n"
        "    objective = Objective()  # or Objective().load_run(folder)\n"
        '    objective({"source": [batch]}).total.backward()\n\n'
        f"{formulas_text(task, None)}\n"
    )
    escaped = text.encode("utf-8", "backslashreplace").decode().replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'"""{escaped}"""'
