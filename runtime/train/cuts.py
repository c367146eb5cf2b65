"""Finds the learners and the laws whose gradient is cut off inside a module.

It reads the shape of the autograd graph, not the gradient's values, since those can be zero for good reasons: a gate or
a weight that starts at zero, or a hinge that is already met.
"""

from collections.abc import Iterable, Iterator

from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node, get_gradient_edge

from lossloom.compiler.diagnostics import Diagnostic, listed
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Law
from lossloom.compiler.schedule.ir import Op, Role
from lossloom.compiler.schedule.setting import Setting
from lossloom.compiler.words import passes_gradient
from lossloom.runtime.step.compiled import CompiledSchedule
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.objective import Objective
from lossloom.runtime.train.backward import trained_in
from lossloom.runtime.train.rerun import Rerun, earlier_nodes, leaves_among, rerunning

# The autograd nodes of step functions, which pass on nothing but zeros.
_STEPS = tuple(f"{name}Backward" for name in ("Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn"))
_CAUSES = "`.detach()`, `torch.no_grad`, `.data`, `.numpy()`, `argmax` or rounding"


def switched_off(objective: Objective, setting: Setting) -> Iterator[Diagnostic]:
    """The learners that a law should train, but whose parameters all have `requires_grad` off."""
    task, modules = objective.task, objective.learners
    disabled = [
        name for name, module in modules.items() if {weight.requires_grad for weight in module.parameters()} == {False}
    ]
    if not disabled:
        return
    reached = reach(task, passes_gradient)
    for name in disabled:
        key = Kind.LEARNER, name
        is_updated = name not in setting.frozen and any(name in group for group in setting.phases or [[name]])
        laws = (law for law in task.minimised if law.trains is None or key in law.trains)
        if is_updated and any(key in reached[law.name].all for law in laws):
            message = f"`{name}` gets no gradient, since all its parameters have `requires_grad` off"
            hint = "switch it on. To keep it fixed, `freeze` it or declare it a `process`"
            yield Diagnostic("no-gradient", message, task.mentions[key].span, hint)


def has_idle_learner(objective: Objective, compiled: CompiledSchedule) -> bool:
    """Whether the step that has just run gave some learner nothing but zeros."""
    learners = _trained_by_learner(objective, compiled).values()
    return not all(any(map(_has_gradient, weights)) for weights in learners)


def _has_gradient(weight: Tensor) -> bool:
    return weight.grad is not None and (weight.grad.is_sparse or bool(weight.grad.any()))


def _trained_by_learner(objective: Objective, compiled: CompiledSchedule) -> dict[str, set[Tensor]]:
    trained = {weight for phase in compiled.schedule.phases for weight in trained_in(compiled, phase)}
    learners = {name: trained.intersection(module.parameters()) for name, module in objective.learners.items()}
    return {name: weights for name, weights in learners.items() if weights}


def cut_gradients(objective: Objective, setting: Setting, inputs: StepInputs) -> Iterator[Diagnostic]:
    """The learners that no law's gradient reaches, and any other law whose gradient reaches nothing."""
    task = objective.task
    with rerunning(objective, setting, inputs) as rerun:
        graph, compiled = _Graph(objective, rerun), rerun.compiled
        wanted = {law: set(compiled.tensors(weights)) for law, weights in compiled.schedule.trains.items()}
        reached = {law: graph.parameters_behind([loss]) & wanted[law] for law, loss in rerun.losses.items()}
    all_reached = set[Tensor]().union(*reached.values())
    explained = set[str]()
    for name, weights in _trained_by_learner(objective, compiled).items():
        if weights.isdisjoint(all_reached):
            laws = [law for law in wanted if not weights.isdisjoint(wanted[law])]
            explained.update(laws)
            problem = f"`{name}` gets no gradient from {listed(laws)}, so it will not learn"
            yield _cut(problem, graph.cutter(laws[0], weights), task.laws[laws[0]])
    for law, weights in wanted.items():
        if weights and not reached[law] and law not in explained:
            yield _cut(f"`{law}` trains nothing", graph.cutter(law, weights), task.laws[law])


def _cut(problem: str, cutter: Box | None, law: Law) -> Diagnostic:
    if cutter is None:
        hint = "look for a `gradient` that is zero everywhere, or a module whose result ignores an input"
        return Diagnostic("no-gradient", f"{problem}: the law's value doesn't depend on the weights", law.span, hint)
    message = f"{problem}: the gradient stops inside `{cutter.name}`"
    hint = f"look there for {_CAUSES}. If that is meant, write `stop_gradient` or `freeze`"
    return Diagnostic("no-gradient", message, cutter.span, hint, ((law.span, f"`{law.name}` is written here"),))


class _Graph:
    """The autograd graph of a rerun."""

    def __init__(self, objective: Objective, rerun: Rerun) -> None:
        self._modules = objective.planner.modules
        self._rerun = rerun
        self._owners = rerun.nodes_by_op()

    def parameters_behind(self, values: Iterable[object]) -> set[Tensor]:
        """The parameters that a gradient from these values can reach."""
        stack = [get_gradient_edge(value).node for value in values if isinstance(value, Tensor) and value.requires_grad]
        seen, hidden = set[Node](), set[Tensor]()
        while stack:
            node = stack.pop()
            if node in seen or node.name().startswith(_STEPS) or getattr(node, "_saved_rounding_mode", None):
                continue
            seen.add(node)
            stack += earlier_nodes(node)
            # A backward pass in Python, as in checkpointing, may reach parameters that the graph doesn't show.
            op = self._owners.get(node)
            if isinstance(node, BackwardCFunction) and op and op.role is Role.CALL:
                hidden.update(self._modules[op.name].parameters())
        return leaves_among(seen) | hidden

    def cutter(self, law: str, weights: set[Tensor]) -> Box | None:
        """The module nearest to the law that has or reads these weights, and whose results don't lead back to them."""
        schedule = self._rerun.compiled.schedule
        needed = {schedule.laws[law]}
        for op in reversed(schedule.ops):
            if op.passes_gradient and not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                if op.role is Role.CALL and self._cuts(op, weights):
                    return op.box
        return None

    def _cuts(self, call: Op, weights: set[Tensor]) -> bool:
        values = self._rerun.values
        before = self.parameters_behind(values[slot] for slot in call.inputs)
        before.update(self._modules[call.name].parameters())
        if weights.isdisjoint(before):
            return False
        return any(weights.isdisjoint(self.parameters_behind([values[slot]])) for slot in call.outputs)
