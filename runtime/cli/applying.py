"""`lossloom apply`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from lossloom.compiler.diagnostics import counted, fault
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.vocabulary.boxes import BUILTINS
from lossloom.runtime.cli.inputs import read_input
from lossloom.runtime.cli.outputs import write_outputs
from lossloom.runtime.execute.chance import seeded
from lossloom.runtime.store.run import load_run

_ROWS_AT_ONCE = 512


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
    if len(inputs) != len(diagram.dom):
        message = f"`{box}` takes {counted(len(diagram.dom), 'input')}, but got {len(inputs)}"
        raise fault("arity", message, hint=f"its signature is `{diagram.nodes[0].box.signature}`")
    if out and out.is_file() and any(os.path.realpath(text) == os.path.realpath(out) for text in inputs):
        raise fault("bad-input", f"{out} is an input, and would be overwritten", hint="choose another `-o`")
    wires = [read_input(text, wire) for text, wire in zip(inputs, diagram.dom, strict=True)]
    sizes = {len(wire) for wire in wires if len(wire) > 1} | ({rows} if rows else set())
    if len(sizes) > 1:
        raise fault("bad-input", f"the inputs have different numbers of rows: {sorted(sizes)}")
    total = max(sizes, default=1)
    wires = [wire.expand(total, *wire.shape[1:]) for wire in wires]
    builtins = (node.box.name for node in expand(diagram).nodes if node.box.kind is Kind.BUILTIN)
    chunk, parts = total if any(BUILTINS[name].across_rows for name in builtins) else _ROWS_AT_ONCE, []
    with seeded((seed,)):
        for start in range(0, total, chunk):
            end = min(total, start + chunk)
            result = opened[box](*(wire[start:end] for wire in wires), rows=end - start)
            parts.append(result if isinstance(result, tuple) else (result,))
    write_outputs([torch.cat(pieces).cpu() for pieces in zip(*parts, strict=True)], diagram.cod, out, zoom)
