"""Runs a schedule, by executing the Python that `codegen` writes for it."""

import itertools
import linecache
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lossloom.compiler.schedule.ir import Op, Role, Schedule, Slots, Weights, cone
from lossloom.runtime.distributed import Collectives
from lossloom.runtime.ops import OPERATORS
from lossloom.runtime.step.batches import Placement
from lossloom.runtime.step.codegen import CodeGenerator, FunctionSource
from lossloom.runtime.step.inputs import Constants, InputReader, StepInputs

# What has been computed so far, by slot.
Values = dict[int, Any]
Callees = list[Callable[..., Any]]
_FILE_NUMBERS = itertools.count(1)


class CompiledSchedule:
    """A schedule as Python functions, bound to modules.

    `make_callee` gives the function that runs a call's module. `weights` has the tensors of each set of parameters.
    """

    def __init__(
        self,
        schedule: Schedule,
        make_callee: Callable[[Op], Callable[..., Any]],
        weights: Mapping[str, Sequence[Tensor]],
        place: Placement,
        collectives: Collectives | None,
    ) -> None:
        self.schedule, self.place = schedule, place
        self._make_callee, self._weights = make_callee, weights
        self.kept = schedule.kept
        self.draws = [op for op in schedule.ops if op.role is Role.DRAW]
        self.calls = [op for op in schedule.ops if op.role is Role.CALL]
        self.noise_and_scalars = [op for op in schedule.ops if op.role in (Role.NOISE, Role.STEP, Role.SCALE)]
        # A recorded step would skip whatever such a word does outside PyTorch, as in NumPy.
        self.calls_other_packages = any("implementation" in dict(op.params) for op in schedule.ops)
        # The elements of the average parameter that it uses, which the planner fills in.
        self.layer_size = 0

        every_op = schedule.ops + schedule.spare
        self._every_draw = {op.draw: op for op in every_op if op.role is Role.DRAW}
        self._constants = _constants(every_op, place)
        self._generator = CodeGenerator(schedule)
        self._globals: dict[str, Any] = {"torch": torch}
        for name, variable in self._generator.operators.items():
            self._globals[variable] = collectives.wrapped(name, OPERATORS[name]) if collectives else OPERATORS[name]
        self._phases = [_Function(source, self._globals) for source in self._generator.phases(self.kept)]
        self._callees = [self._callees_of(function) for function in self._phases]
        self._spare_functions: dict[tuple[Slots, ...], _Function] = {}
        # The values that one phase hands to a later one, and that nothing reads after the last.
        self._handed_on = {slot for function in self._phases for slot in function.source.arguments} - self.kept

    @property
    def source(self) -> str:
        """The Python that runs: a `forward` for each phase."""
        return "\n\n".join(function.source.text for function in self._phases)

    def tensors(self, weights: Weights) -> list[Tensor]:
        return [tensor for name in sorted(weights) for tensor in self._weights.get(name, ())]

    def reader(self, inputs: StepInputs) -> InputReader:
        return InputReader(inputs, self._every_draw, self._constants, self.place)

    def forward(self, inputs: StepInputs) -> Values:
        """Runs a schedule of one phase, and gives the `kept` values."""
        values: Values = {}
        self.run_phase(0, inputs, values)
        return values

    def run_phase(self, number: int, inputs: StepInputs, values: Values) -> None:
        """Runs one phase's forward pass. It adds to `values`, which holds those of the earlier phases."""
        self._phases[number](self.reader(inputs), self._callees[number], values)
        if number == len(self._phases) - 1:
            for slot in self._handed_on:
                del values[slot]

    def forward_keeping_all(self, inputs: StepInputs) -> Values:
        """Runs every phase's forward pass, and gives the value of every slot, for inspection."""
        values: Values = {}
        self._run(self._keeping_all("forward", self.schedule.ops), inputs, values)
        return values

    def read(self, slots: Slots, inputs: StepInputs, values: Values) -> tuple[Tensor, ...]:
        """The values of these slots, computing any that no law needed."""
        if ops := cone([op for op in self.schedule.spare if op.outputs[0] not in values], slots):
            key = tuple(op.outputs for op in ops)
            if key not in self._spare_functions:
                self._spare_functions[key] = self._keeping_all("spare_wires", ops)
            self._run(self._spare_functions[key], inputs, values)
        return tuple(values[slot] for slot in slots)

    def _keeping_all(self, name: str, ops: Sequence[Op]) -> "_Function":
        every_slot = {slot for op in ops for slot in op.outputs}
        return _Function(self._generator.function(name, ops, every_slot), self._globals)

    def _run(self, function: "_Function", inputs: StepInputs, values: Values) -> None:
        function(self.reader(inputs), self._callees_of(function), values)

    def _callees_of(self, function: "_Function") -> Callees:
        return [self._make_callee(call) for call in function.source.callees.values()]


class _Function:
    """A generated function. Tracebacks and debuggers find its lines in `linecache`, for as long as its code lives."""

    def __init__(self, source: FunctionSource, global_names: Mapping[str, Any]) -> None:
        self.source = source
        file = f"<lossloom {source.name} {next(_FILE_NUMBERS)}>"
        defined: dict[str, Any] = {}
        exec(compile(source.text, file, "exec"), {"__name__": __name__, **global_names}, defined)
        self._function = defined[source.name]
        linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file
        weakref.finalize(self._function.__code__, linecache.cache.pop, file, None)

    def __call__(self, inputs: InputReader, callees: Callees, values: Values) -> None:
        arguments = [values[slot] for slot in self.source.arguments]
        results = self._function(inputs, *callees, *arguments)
        values.update(zip(self.source.results, results.values(), strict=True))


def _constants(ops: Sequence[Op], place: Placement) -> Constants:
    """Each is made once, so that a step copies nothing to the device for it."""
    constants = {}
    with torch.inference_mode(False):
        for params in (dict(op.params) for op in ops if op.role is Role.CONSTANT):
            values, shape = params["values"], params["shape"]
            tensor = torch.tensor(values, device=place.device, dtype=place.dtype)
            constants[values, shape] = tensor.reshape(shape) if len(values) > 1 else tensor[0].expand(shape)
    return constants
