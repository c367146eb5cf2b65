"""What `train` checks before it writes anything."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from lossloom.compiler.diagnostics import noting, suppressing, unknown, user_error, warn
from lossloom.compiler.elaborate.lint import network_warnings
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Spec
from lossloom.compiler.graph.program import Program, Stage, modules_of
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.runs.folder import RunFolder, SavedStage
from lossloom.runtime.runs.loaded_types import require_same_places
from lossloom.runtime.runs.weights import flatten
from lossloom.runtime.train.model import Model
from lossloom.runtime.train.stage import StageRun
from lossloom.runtime.user_code.loading import user_code


def chosen_stages(program: Program, names: str | None, task: str | None) -> Sequence[Stage]:
    """The stages that `--stages` and `--task` select, in the order of the file."""
    stages = [stage for stage in program.stages if task is None or stage.task is program.task(task)]
    if not stages:
        name = program.task(task).name
        hint = f"add one: `train main = {name} with steps = 1000, batch = 64`"
        raise user_error("no-stage", f"{program.files[0].path.name} has no `train` statement for `{name}`", hint=hint)
    known = [stage.name for stage in stages]
    wanted = known if names is None else [name.strip() for name in names.strip(", ").split(",")]
    for name in wanted:
        if name not in known:
            raise unknown("stage", name, known)
    warn(network_warnings(program))
    return [stage for stage in stages if stage.name in wanted]


def prepare_loading(model: Model, stages: Sequence[Stage]) -> None:
    """Takes the scales and label numbers that loaded weights expect, and makes the modules that will hold them."""
    for stage in stages:
        if stage.load:
            with noting(stage.span, "this stage loads it"):
                other = RunFolder.open(stage.load)
                ours, theirs = model.program.boxes, other.program().boxes
                saved = other.saved_stage(None)
                loaded = set(saved.modules).intersection(theirs).difference(stage.reset)
                for name, box in modules_of(stage.task.mentions).items():
                    if box.kind is Kind.LEARNER and name in loaded:
                        require_same_places(box, theirs[name], stage.load)
                for name, schema in other.manifest.schemas.items():
                    for box in ours.values():
                        if name in theirs and _takes_the_place_of(box, theirs[name], name in ours):
                            model.schemas.setdefault(box.name, schema)
                for box in _declared_alike(model.program, theirs, saved):
                    model.make(Diagram.of(box).mentions)


def _takes_the_place_of(source: Box, loaded: Box, is_name_kept: bool) -> bool:
    """Whether `source` stands for a source of the loaded run. A renamed table is known by its types and columns."""
    if source.kind is not Kind.SOURCE or source.cod != loaded.cod:
        return False
    if is_name_kept or not (isinstance(source.spec, Spec) and isinstance(loaded.spec, Spec)):
        return source.name == loaded.name
    return source.provider == loaded.provider == "table" and (
        source.spec.options["columns"] == loaded.spec.options["columns"]
    )


def _declared_alike(program: Program, theirs: Mapping[str, Box], saved: SavedStage) -> list[Box]:
    """The learners that the other run has saved, and that both files declare in the same way."""
    return [
        box
        for name, box in program.boxes.items()
        if box.kind is Kind.LEARNER and name in saved.modules and name in theirs
        if (box.dom, box.cod, box.spec) == (theirs[name].dom, theirs[name].cod, theirs[name].spec)
    ]


def load_weights_for(model: Model, stage: Stage) -> None:
    """Loads weights from the run that a stage's `load` names.

    They go into the stage's modules of the same names, and into other untrained learners that are declared alike.
    """
    if stage.load:
        with noting(stage.span, "this stage loads it"):
            other = RunFolder.open(stage.load)
            saved = other.saved_stage(None)
            shared = [name for name in modules_of(stage.task.mentions) if name in saved.modules]
            if not shared:
                message = f"{stage.load} has none of the learners of `{stage.task.name}`"
                raise user_error("no-run", message, hint=f"they go by name, and it has {', '.join(saved.modules)}")
            alike = _declared_alike(model.program, other.program().boxes, saved)
            shared += [box.name for box in alike if box.name not in model.used]
            for name in shared:
                model.used[name] = model.modules[name]
            other.load_stage(saved, Modules({name: model.modules[name] for name in shared}))


def try_stages(model: Model, stages: Sequence[Stage]) -> None:
    """Tries every stage on a copy of the modules, so that an error shows before any training and leaves no trace."""
    try:
        trial = model.copy()
    except Exception:  # A module that can't be copied shows its errors when its stage starts.
        require_storable(model)
        return
    for stage in stages:
        load_weights_for(trial, stage)
        run = StageRun(trial, stage, without=("tape", "kernels"))
        run.trainer.examines_every_law = True
        # A later stage's values depend on the training before it.
        with suppressing("not-finite"), nullcontext() if stage is stages[0] else suppressing("out-of-range"):
            run.try_batch()
    require_storable(trial)


def require_storable(model: Model) -> None:
    """Refuses a module whose state can't be saved."""
    for name, module in model.modules.items():
        with user_code(f"saving `{name}`, whose state must be tensors or JSON,", model.planner.boxes[name].span):
            flatten(module)
