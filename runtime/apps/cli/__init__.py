"""The `lossloom` command.

Each subcommand is in the file of its name, and imports what is slow to load when it is run.
"""

import io
import sys
from typing import Any

import click

from lossloom.compiler.diagnostics import LossloomError
from lossloom.runtime.apps.cli.analogy import analogy
from lossloom.runtime.apps.cli.apply import apply
from lossloom.runtime.apps.cli.audit import audit_task
from lossloom.runtime.apps.cli.check import check
from lossloom.runtime.apps.cli.compile import compile_task
from lossloom.runtime.apps.cli.eval import evaluate
from lossloom.runtime.apps.cli.examples import examples
from lossloom.runtime.apps.cli.explain import explain
from lossloom.runtime.apps.cli.init import init
from lossloom.runtime.apps.cli.prove import prove
from lossloom.runtime.apps.cli.render import render
from lossloom.runtime.apps.cli.report import report
from lossloom.runtime.apps.cli.train import train
from lossloom.runtime.apps.cli.warning import printing_warnings


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # A pipe gets the same bytes as a file would, whatever the locale.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with printing_warnings():
                return super().invoke(ctx)
        except LossloomError as error:
            click.echo(error, err=True)
        except BrokenPipeError:
            raise
        except MemoryError:
            click.echo("error[limit]: this needs more memory than there is", err=True)
        except OSError as error:
            click.echo(f"error[file]: {error}", err=True)
        sys.exit(1)


@click.group(
    cls=_Commands,
    commands=[
        analogy,
        apply,
        audit_task,
        check,
        compile_task,
        evaluate,
        examples,
        explain,
        init,
        prove,
        render,
        report,
        train,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="lossloom")
def main() -> None:
    """Compiles equations between string diagrams to PyTorch loss functions, and trains them.

    FILE is a .diag file, or the name of a shipped example such as `sprites`.
    """
