"""The modules and the data of a program, on one device."""

from collections.abc import Mapping

import torch
from torch import nn

from lossloom.compiler.diagnostics import Faults, fault
from lossloom.compiler.graph.diagram import Box, Key, Kind
from lossloom.compiler.graph.program import Program, modules_of
from lossloom.runtime.data.catalog import Catalog
from lossloom.runtime.data.streams import Split
from lossloom.runtime.execute.chance import seeded
from lossloom.runtime.execute.modules import Modules, make_module
from lossloom.runtime.execute.planner import Planner


def choose_device(name: str | torch.device | None) -> torch.device:
    """By default CUDA, where there is a GPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise fault("device", f"the device `{name}` can't be used: {reason}", hint="try `cpu` or `cuda`") from None


class Model:
    """A module's first weights depend only on the seed and its name."""

    def __init__(self, program: Program, seed: int, device: torch.device) -> None:
        self.program, self.seed, self.device = program, seed, device
        self.modules = Modules()
        self._boxes: dict[str, Box] = {}
        self.planner = Planner(self._boxes, self.modules)
        self.data = {split: Catalog(split, self.planner, device) for split in Split}

    def make(self, mentions: Mapping[Key, Box]) -> None:
        """Makes the modules that these boxes need, unless they are made."""
        faults = Faults()
        for name, box in modules_of(mentions).items():
            with faults.gathering():
                if name not in self.modules:
                    with seeded((self.seed, name)):
                        self.modules[name], self._boxes[name] = make_module(box).to(self.device), box
        faults.raise_any()

    def reset(self, name: str, occasion: str) -> None:
        """Fresh weights, in the same tensors, so that any ties between learners stay."""
        if name not in self.modules or self._boxes[name].kind is not Kind.LEARNER:
            return
        with seeded((self.seed, name, occasion), self.device):
            module, fresh = self.modules[name], make_module(self._boxes[name])
            made = {id(layer) for layer in self.modules.modules()}
            # The user's Python may hand back layers that it made before, or ones with no shape yet.
            for old, new in zip(module.modules(), fresh.modules(), strict=True):
                own = {**dict(new.named_parameters(recurse=False)), **dict(new.named_buffers(recurse=False))}
                if id(new) in made or any(map(nn.parameter.is_lazy, own.values())):
                    getattr(old, "reset_parameters", lambda: None)()
                else:
                    for key, tensor in own.items():
                        getattr(old, key).detach().copy_(tensor)
