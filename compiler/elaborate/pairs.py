"""Limits the batches of the divergences that compare every pair of rows."""

import math
from collections.abc import Iterator, Mapping

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate.computed import ExpandedLaw, expanded_laws
from lossloom.compiler.graph.diagram import Kind, Node, Selection, Wires
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task
from lossloom.compiler.words import Divergence, record_of


def require_few_pairs_in(stage: Stage) -> None:
    sources = stage.task.boxes(Kind.SOURCE).values()
    rows = {box.name: box.spec.batch for box in sources if isinstance(box.spec, Selection) and box.spec.batch}
    require_few_pairs(stage.task, rows, stage.batch, stage.accumulate)


def require_few_pairs(task: Task, rows: Mapping[str, int], usual: int, parts: int = 1) -> None:
    """Refuses a batch that is too large for a divergence over all pairs.

    `rows` has the sources' batch sizes, and `usual` is that of any other wire. A batch runs in `parts`.
    """
    if max([usual, *rows.values()]) <= limits.PAIRWISE_ROWS * parts:
        return
    for expanded in expanded_laws(task):
        for name, wires in _pairwise_calls(expanded):
            sources = (node.box.name for node in expanded.body.ancestors(wires) if node.box.kind is Kind.SOURCE)
            batch = max((rows.get(source, usual) for source in sources), default=usual)
            if (size := math.ceil(batch / parts)) > limits.PAIRWISE_ROWS:
                message = (
                    f"`{name}` in `{expanded.law.name}` compares every pair of rows, so it takes at most "
                    f"{limits.PAIRWISE_ROWS:,} at a time, not {size:,}"
                )
                raise user_error(
                    "limit", message, expanded.law.span, "use a smaller batch, or split it with `accumulate`"
                )


def _pairwise_calls(expanded: ExpandedLaw) -> Iterator[tuple[str, Wires]]:
    """Each such divergence in a law, with the wires that it compares."""
    law, sides = expanded.law, expanded.left + expanded.right
    if law.divergence:
        yield from ((node.box.name, sides) for node in expand(law.divergence).nodes if _is_pairwise(node))
    elif law.sign == "~~":
        yield "mmd", sides
    yield from ((node.box.name, node.inputs) for node in expanded.nodes if _is_pairwise(node))


def _is_pairwise(node: Node) -> bool:
    word = record_of(node.box)
    return isinstance(word, Divergence) and word.mixes_samples
