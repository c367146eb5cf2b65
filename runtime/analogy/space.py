"""The trained networks of a run's `analogy` statement, as the puzzle search calls them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Builder
from lossloom.runtime.analogy.objects import objects_in
from lossloom.runtime.runs.run import Run
from lossloom.runtime.step.diagrams import run_diagram

# The two words of a program that aren't primitives. See `Space.execute`.
OUT, RESET = "out", "reset"


def word_of(primitive: str) -> str:
    """A primitive's name as a program writes it."""
    return primitive.replace("_", "-")


class Space:
    """A latent space: its encoder, its decoder, and its primitives, which are networks from code to code."""

    def __init__(self, run: Run) -> None:
        if run.program.analogy is None:
            message = f"{run.program.files[0].path.name}, which this run trained, has no `analogy` statement"
            raise user_error("no-analogy", message, hint="train one with `lossloom analogy train`")
        self.run, self.analogy = run, run.program.analogy
        self.words = list(map(word_of, self.analogy.primitives))
        encoder = run.diagram(self.analogy.encoder)
        self.shape = encoder.dom[0].shape
        self._code_shape = encoder.cod[0].shape
        # One diagram that takes a code and gives the output of every primitive.
        builder = Builder(encoder.cod)
        self._all_primitives = builder.finish(
            builder.splice(run.diagram(name), builder.inputs)[0] for name in self.analogy.primitives
        )

    def _call(self, name: str, wire: Tensor) -> Sequence[Tensor]:
        return [output.cpu() for output in self.run.wires(name, wire)]

    def objects(self, picture: Tensor) -> Tensor:
        """Splits a picture into a batch of pictures, one for each object."""
        return objects_in(picture, self.analogy)

    def encode(self, objects: Tensor) -> Tensor:
        return self._call(self.analogy.encoder, objects)[0] if len(objects) else torch.zeros(0, *self._code_shape)

    def decode(self, codes: Tensor) -> Tensor:
        return self._call(self.analogy.decoder, codes)[0] if len(codes) else torch.zeros(0, *self.shape)

    def picture(self, codes: Tensor) -> Tensor:
        """Decodes the codes and overlays them in one picture."""
        return self.decode(codes).amax(0) if len(codes) else torch.zeros(self.shape)

    def describe(self, codes: Tensor) -> Sequence[Tensor]:
        """Classifies each code with the analogy's `describe` box, which may give several classes."""
        assert self.analogy.describe
        return self._call(self.analogy.describe, codes)

    def apply(self, primitive: int, codes: Tensor) -> Tensor:
        return self._call(self.analogy.primitives[primitive], codes)[0] if len(codes) else codes

    def apply_all(self, codes: Tensor) -> Tensor:
        """Applies every primitive to every code. The result is indexed by code, then primitive."""
        planner = self.run.model.planner
        outputs = run_diagram(planner, self._all_primitives, [codes], draws={}, key=(), rows=len(codes))
        return torch.stack(outputs, 1).cpu()

    def execute(self, program: Sequence[str], picture: Tensor) -> list[Tensor]:
        """Runs a program on a picture, as in Algorithm 1 of the paper.

        The memory starts as the codes of the picture's objects. A primitive transforms it, `out` appends it to the
        output, and `reset` restores it. Gives the memory at first and after each word, and last the output.
        """
        inputs = self.encode(self.objects(picture))
        memories = [inputs]
        output = inputs[:0]
        for word in program:
            memory = memories[-1]
            if word == OUT:
                output = torch.cat([output, memory])
            elif word == RESET:
                memory = inputs
            else:
                memory = self.apply(self.words.index(word), memory)
            memories.append(memory)
        return [*memories, output]
