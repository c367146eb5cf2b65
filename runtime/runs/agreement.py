"""Checks that all ranks have the same options, code and data, since each host may have its own copy of the files."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence

import torch

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.words import is_plugin
from lossloom.runtime.data.datasets import sources_of
from lossloom.runtime.data.splits import table_digests
from lossloom.runtime.data.streams import Split, Table
from lossloom.runtime.runs import ranks
from lossloom.runtime.runs.changes import fingerprints
from lossloom.runtime.train.model import Model

# About how many elements of a Python data set are compared. A larger one is sampled at evenly spaced rows.
_MAX_COMPARED = 2**24

# The values that ranks compare, keyed by their names in the error message: {"the .diag file": "checksum 1a2b3c4d"}.
Facts = dict[str, str]


def require_agreement(model: Model, facts: Facts, only_shared: bool = False) -> None:
    """Gathers all ranks' facts, and raises on every rank if any differ. `only_shared` skips those that one lacks."""
    first, *others = (json.loads(content) for content in ranks.from_each(model, json.dumps(facts).encode()))
    differences = [
        f"{what}: rank 0 has {first.get(what, 'none')}, and rank {rank} has {other.get(what, 'none')}"
        for rank, other in enumerate(others, 1)
        for what in first | other
        if first.get(what) != other.get(what)
        if not only_shared or (what in first and what in other)
    ]
    if differences:
        message = "\n  ".join(["the ranks differ, so this would not be one training:", *differences[:12]])
        raise user_error("ranks-differ", message, hint="give every host the same files, data and options")


def _checksum(content: bytes) -> str:
    return f"checksum {hashlib.sha256(content).hexdigest()[:8]}"


def program_facts(model: Model, options: Mapping[str, object], settings: Mapping[str, str]) -> Facts:
    """The options, the source and the data files. None of the facts depends on where a file lies."""
    facts = {f"`{option}`": str(value) for option, value in options.items() if value is not None}
    facts |= {f"`--set {name}`": value for name, value in settings.items() if not _is_path(name, value)}
    main, *imported = model.program.files
    facts["the .diag file"] = _checksum(main.text.encode())
    for number, file in enumerate(imported, 1):
        facts[f"import {number}, {file.path.name}"] = _checksum(file.text.encode())
    return facts | {f"the data or code of `{name}`": value for name, value in fingerprints(model.program).items()}


def _is_path(name: str, value: str) -> bool:
    """Whether a setting names a file. A `.load` path need not exist on this host, since only rank 0 reads it."""
    text = value.strip('"')
    paths = (text, text.rpartition(":")[0])
    return name.endswith(".load") or any(os.path.exists(os.path.expanduser(path)) for path in paths)  # noqa: PTH110, PTH111


def code_facts(model: Model) -> Facts:
    """A checksum of each module that the named files import."""
    return {
        f"the module `{name}`": _checksum(file.source)
        for name, file in model.code.modules.items()
        if file.source is not None
    }


def data_facts(model: Model, stages: Sequence[Stage]) -> Facts:
    """The rows of sources from Python, whose files have no fingerprint."""
    sources = [box for box in sources_of(stages) if box.provider == "python" or is_plugin(box.provider)]
    return {
        f"the {split.value.replace('_', '-')} rows of `{box.name}`": _rows_fact(table, box)
        for box in sources
        for split in Split
        if isinstance(table := model.datasets.splits(box)[split], Table)
    }


def _rows_fact(table: Table, box: Box) -> str:
    """The number of rows, and a checksum of the wires that read the same twice."""
    elements = len(table) * sum(wire.size for wire in box.cod)
    stride = 1 + elements // _MAX_COMPARED
    sample = table.subset(torch.arange(0, len(table), stride, device="cpu"))
    first, second = table_digests(sample), table_digests(sample)
    # An unseeded augmentation differs even between two readings on one rank.
    repeatable = (first == second).all(0)
    return f"{len(table):,} with {_checksum(first[:, repeatable].tobytes())}"
