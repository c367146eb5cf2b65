"""A source that reads a table."""

from lossloom.compiler.diagnostics import noting
from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.runtime.data.splits import Context, Splits


def table(box: Box, recipe: Recipe, context: Context) -> Splits:
    # pyarrow loads only for a task that has a table.
    from lossloom.runtime.data.table_splits import table_splits

    with noting(recipe.span, "the data is named here"):
        return table_splits(box, recipe, context)
