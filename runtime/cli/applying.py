"""`lossloom apply`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from lossloom.compiler.diagnostics import counted, fault
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.vocabulary.boxes import BUILTINS
from lossloom.runtime.cli.inputs import is_table, read_input
from lossloom.runtime.cli.outputs import write_outputs
from lossloom.runtime.execute.chance import seeded
from lossloom.runtime.store.run import load_run
from lossloom.runtime.store.units import units_of

_ROWS_AT_ONCE, _SENTENCES_AT_ONCE = 512, 64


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
    opened = load_run(run, stage, device or "auto", settings, file, trust)
    diagram = opened.diagram(box)
    takes, gives = units_of(opened, diagram)
    # One table can feed several wires in a row.
    if (at := next((at for at, text in enumerate(inputs) if is_table(text)), None)) is not None:
        inputs = [*inputs[:at], *[inputs[at]] * max(1, len(takes) - len(inputs) + 1), *inputs[at + 1 :]]
    if len(inputs) != len(diagram.dom):
        message = f"`{box}` takes {counted(len(diagram.dom), 'input')}, but got {len(inputs)}"
        raise fault("arity", message, hint=f"its signature is `{diagram.nodes[0].box.signature}`")
    if out and out.exists() and any(os.path.realpath(text) == os.path.realpath(out) for text in inputs):
        raise fault("bad-input", f"{out} is an input, and would be overwritten", hint="choose another `-o`")
    read = [read_input(text, units) for text, units in zip(inputs, takes, strict=True)]
    sizes = {len(wire) for wire, _ in read if len(wire) > 1} | ({rows} if rows else set())
    if len(sizes) > 1:
        raise fault("bad-input", f"the inputs have different numbers of rows: {sorted(sizes)}")
    total = max(sizes, default=1)
    wires, flat = [wire.expand(total, *wire.shape[1:]) for wire, _ in read], expand(diagram)
    chunk, parts = _SENTENCES_AT_ONCE if any(wire.kind == "text" for wire in flat.types) else _ROWS_AT_ONCE, []
    if any(BUILTINS[node.box.name].across_rows for node in flat.nodes if node.box.kind is Kind.BUILTIN):
        chunk = total
    if total <= chunk:
        opened.model.planner.passes = frozenset()  # Tracing the modules would take longer than it saves.
    with seeded((seed,)):
        for start in range(0, total, chunk):
            end = min(total, start + chunk)
            parts.append(
                [found.cpu() for found in opened.wires(box, *(wire[start:end] for wire in wires), rows=end - start)]
            )
    names = next((names for _, names in read if len(names) == total), [])
    write_outputs([torch.cat(pieces) for pieces in zip(*parts, strict=True)], gives, out, zoom, names)
