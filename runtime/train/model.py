"""The modules and the data of a program, on one device."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from lossloom.compiler.diagnostics import ErrorList
from lossloom.compiler.graph.diagram import Box, BoxKey
from lossloom.compiler.graph.program import Program, Stage, modules_of
from lossloom.runtime.data.catalog import Catalog
from lossloom.runtime.data.datasets import Datasets
from lossloom.runtime.data.streams import Split
from lossloom.runtime.nets.averages import copy_of
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.rng import seeded
from lossloom.runtime.step.modules import make_module
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.types.schema import Schemas
from lossloom.runtime.user_code.loading import code_of, user_code


class Model:
    """A program's modules and data. `used` holds the modules of the stages that have begun.

    A module's initial weights depend only on the seed and its name.
    """

    def __init__(self, program: Program, seed: int, device: torch.device, schemas: Schemas | None = None) -> None:
        self.program, self.seed, self.device, self.schemas = program, seed, device, schemas or {}
        self.rank, self.ranks = 0, 1
        self.code = code_of(program)
        self.modules, self.used = Modules(), Modules()
        self._boxes: dict[str, Box] = {}
        self._initial: dict[Tensor, Tensor] = {}
        self.planner = Planner(self._boxes, self.modules)
        self.datasets = Datasets(program, device, self.schemas)
        self.data = {split: Catalog(split, self.planner, self.datasets) for split in Split}

    @property
    def _is_format_1(self) -> bool:
        return self.datasets.record.rule == 1

    def make(self, mentions: Mapping[BoxKey, Box]) -> None:
        """Makes the modules that these boxes need, unless they are made."""
        errors = ErrorList()
        for name, box in modules_of(mentions).items():
            with errors.gathering():
                if name not in self.modules:
                    with seeded((self.seed, name)), self.code.active():
                        module = make_module(box, self.modules, self._is_format_1)
                    with user_code(f"moving `{name}` to the device `{self.device}`", box.span):
                        self.modules[name], self._boxes[name] = module.to(self.device), box
                    is_reset = any(name in stage.reset for stage in self.program.stages)
                    tensors = (*self.modules[name].parameters(), *self.modules[name].buffers()) if is_reset else ()
                    self._initial |= {
                        tensor: tensor.detach().clone() for tensor in tensors if not nn.parameter.is_lazy(tensor)
                    }
        errors.raise_any()

    def use(self, stage: Stage) -> None:
        for name in modules_of(stage.task.mentions):
            self.used[name] = self.modules[name]

    def copy(self) -> "Model":
        """A copy with modules of its own, and the same data."""
        twin = Model(self.program, self.seed, self.device)
        twin.datasets, twin.data = self.datasets, self.data
        twin.planner.choices = self.planner.choices
        twin._boxes.update(self._boxes)
        for name, module in copy_of(self.modules).items():
            twin.modules[name] = module
        return twin

    def reset(self, name: str, *occasion: str | int) -> None:
        """Reinitialises a module in place, so that any ties between learners stay."""
        if name not in self.modules:
            return
        with seeded((self.seed, name, *occasion), self.device), torch.no_grad():
            fresh_module = make_module(self._boxes[name], {}, self._is_format_1)
            for old, new in zip(self.modules[name].modules(), fresh_module.modules(), strict=True):
                for key, fresh in (*new.named_parameters(recurse=False), *new.named_buffers(recurse=False)):
                    if not nn.parameter.is_lazy(fresh):
                        # The user's Python may hand back a tensor that it made before, which goes back to its start.
                        getattr(old, key).copy_(self._initial.get(fresh, fresh))
                if isinstance(new, LazyModuleMixin):
                    getattr(old, "reset_parameters", lambda: None)()
