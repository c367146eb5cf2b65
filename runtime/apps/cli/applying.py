"""Runs a trained box for `lossloom apply`, a block of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path

import click
import torch

from lossloom.compiler.diagnostics import counted, user_error
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.words import BOXES
from lossloom.runtime.apps.cli.inputs import Block, is_table, read_inputs
from lossloom.runtime.apps.cli.outputs import write_outputs
from lossloom.runtime.apps.cli.writing import program_inputs, require_replaceable
from lossloom.runtime.rng import seeded
from lossloom.runtime.runs.run import Run, load_run
from lossloom.runtime.runs.units import Units, units_of
from lossloom.runtime.types import runtime_type

# Files are read and written in blocks of several batches. These limit a block's rows, and its elements on one wire.
_BLOCK_ROWS, _BLOCK_ELEMENTS = 2**14, 2**22


def apply_box(
    run: Path,
    box: str,
    inputs: Sequence[str],
    out: Path | None,
    file: str | None,
    rows: int | None,
    zoom: int,
    stage: str | None,
    settings: Mapping[str, str],
    seed: int,
    device: str | None,
    trust: bool,
) -> None:
    """Loads the run, reads the inputs, and writes the outputs of `box`."""
    opened = load_run(run, stage, device or "auto", settings, file, trust)
    diagram = opened.diagram(box)
    input_units, output_units = units_of(opened, diagram)
    inputs = _input_per_wire(box, diagram, inputs, input_units)
    if out:
        require_replaceable(
            out, [run, *map(Path, inputs), *program_inputs(opened.program), *program_inputs(opened.definitions)]
        )
    for side, wires in (("input", input_units), ("output", output_units)):
        for number, units in enumerate(wires, 1):
            if units.caveat:
                click.echo(f"note: {side} {number} of `{box}` {units.caveat}", err=True)

    flat = expand(diagram)
    max_rows = max(2, _BLOCK_ELEMENTS // max((wire.size for wire in flat.types), default=1))
    batch_size = min([max_rows, *(runtime_type(wire).apply_batch_size for wire in flat.types)])
    block_rows = min(max_rows, _BLOCK_ROWS) // batch_size * batch_size
    blocks = _zip_inputs(inputs, read_inputs(inputs, input_units, block_rows), rows, block_rows)
    if any(BOXES[node.box.name].mixes_samples for node in flat.nodes if node.box.kind is Kind.BUILTIN):
        whole = _joined(list(blocks))  # The box looks across rows, and so needs them all at once.
        blocks = iter([whole])
        batch_size = whole.rows + 1  # One short batch, for which `_results` skips tracing.
    with seeded((seed,)):
        write_outputs(_results(opened, box, blocks, batch_size), output_units, out, zoom)


def _input_per_wire(box: str, diagram: Diagram, inputs: Sequence[str], input_units: Sequence[Units]) -> Sequence[str]:
    """One input for each wire of the box. If there are too few, the first table is repeated to feed the rest."""
    tables = [
        place for place, (text, units) in enumerate(zip(inputs, input_units, strict=False)) if is_table(text, units)
    ]
    if tables:
        first = tables[0]
        lacking = max(0, len(input_units) - len(inputs))
        inputs = [*inputs[:first], *repeat(inputs[first], lacking), *inputs[first:]]
    if len(inputs) != len(input_units):
        message = f"`{box}` takes {counted(len(input_units), 'input')}, but got {len(inputs)}"
        raise user_error("arity", message, hint=f"its signature is `{diagram.nodes[0].box.signature}`")
    return inputs


def _zip_inputs(
    inputs: Sequence[str], streams: Sequence[Iterator[Block]], rows: int | None, block_rows: int
) -> Iterator[Block]:
    """Zips the inputs' streams into blocks with all the wires. An input of one row is repeated to match the others."""
    firsts = [first for stream in streams for first in islice(stream, 1)]
    if len(firsts) < len(streams):
        raise user_error("bad-input", f"there are no rows in {' or '.join(dict.fromkeys(inputs))}")
    # The inputs that set the number of rows, by index. `--rows` is one with no index and no wires.
    full_streams: dict[int | None, Iterator[Block]] = {
        index: chain([first], streams[index]) for index, first in enumerate(firsts) if first.rows > 1
    }
    if rows:
        full_streams[None] = (Block(min(block_rows, rows - start)) for start in range(0, rows, block_rows))
    if not full_streams:  # Every input has one row.
        files = next((first.files for first in firsts if first.files), ())
        yield Block(1, [wire for first in firsts for wire in first.wires], files)
    rows_done = 0
    for blocks in zip_longest(*full_streams.values(), fillvalue=Block(0)):
        if len({block.rows for block in blocks}) > 1:
            rest = (sum(block.rows for block in stream) for stream in full_streams.values())
            totals = sorted({rows_done + block.rows + more for block, more in zip(blocks, rest, strict=True)})
            raise user_error("bad-input", f"the inputs have different numbers of rows: {totals}")
        size = blocks[0].rows
        current = dict(zip(full_streams, blocks, strict=True))
        wires = (wire for index, first in enumerate(firsts) for wire in current.get(index, first).wires)
        files = next((block.files for block in blocks if block.files), ())
        yield Block(size, [wire.expand(size, *wire.shape[1:]) for wire in wires], files)
        rows_done += size


def _joined(blocks: Sequence[Block]) -> Block:
    wires = [torch.cat(pieces) for pieces in zip(*(block.wires for block in blocks), strict=True)]
    return Block(sum(block.rows for block in blocks), wires, [file for block in blocks for file in block.files])


def _results(run: Run, box: str, blocks: Iterator[Block], batch_size: int) -> Iterator[Block]:
    """Runs the box on each block, a batch at a time."""
    for number, block in enumerate(blocks):
        if number == 0 and block.rows < batch_size:
            run.model.planner.passes = frozenset()  # Tracing the modules would take longer than it saves.
        parts = []
        for start in range(0, block.rows, batch_size):
            end = min(block.rows, start + batch_size)
            results = run.wires(box, *(wire[start:end] for wire in block.wires), rows=end - start)
            parts.append(Block(end - start, [wire.cpu() for wire in results], block.files[start:end]))
        yield _joined(parts)
