"""Shows lossloom's warnings on the command line."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from lossloom.compiler.diagnostics import LossloomWarning


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Prints each warning to stderr once, laid out like an error. Under torchrun only rank 0 prints."""
    printed: set[str] = set()
    show_usually = warnings.showwarning

    def show(message: Warning | str, *details: Any, **options: Any) -> None:
        if not isinstance(message, LossloomWarning):
            show_usually(message, *details, **options)
        elif str(message) not in printed and os.environ.get("RANK", "0") == "0":
            printed.add(str(message))
            click.echo(message, err=True)

    with warnings.catch_warnings(action="always", category=LossloomWarning):
        warnings.showwarning = show
        yield
