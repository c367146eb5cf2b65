"""A source that reads a table."""

from lossloom.compiler.diagnostics import noting
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.runtime.data.splits import Context, Splits


def table(box: Box, spec: Spec, context: Context) -> Splits:
    # pyarrow loads only for a task that has a table.
    from lossloom.runtime.data.tables.splits import table_splits

    with noting(spec.span, "the data is named here"):
        return table_splits(box, spec, context)
