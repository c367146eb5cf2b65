"""The `lossloom` command. Each subcommand imports what it needs, so that `check` starts without torch."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from lossloom.compiler.diagnostics import LossloomError
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.cli.analogies import analogy
from lossloom.runtime.cli.launching import start_torch
from lossloom.runtime.cli.options import DEVICE, JSON, RESUME, RUN, SEED, SET, STAGE, STEPS, TASK, TRAINING_SEED, TRUST
from lossloom.runtime.cli.starting import init, list_examples
from lossloom.runtime.cli.warning import printing_warnings
from lossloom.runtime.cli.writing import program_inputs, require_replaceable, stamped, write_text

_SECONDS = click.FloatRange(0, 1e6, min_open=True)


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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lossloom")
def main() -> None:
    """Compiles equations between string diagrams to PyTorch loss functions, and trains them.

    FILE is a .diag file, or the name of a shipped example such as `sprites`.
    """


@main.command()
@click.argument("name", required=False)
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The copy.  [default: NAME.diag]")
def examples(**options: Any) -> None:
    """List the shipped examples, or copy out the one called NAME."""
    list_examples(**options)


@main.command()
@click.argument("file")
@TASK
@SET
def check(**options: Any) -> None:
    """Parse and type-check FILE."""
    from lossloom.runtime.cli.checking import check_file

    check_file(**options)


@main.command()
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .svg, .tex or .dot file. Else it prints SVG.")
@TASK
@click.option("--law", multiple=True, help="Draw only this law. It can be repeated.")
@click.option("--box", help="Draw this def, source or learner instead.")
@click.option("--expand", is_flag=True, help="Open every def.")
@SET
def render(**options: Any) -> None:
    """Draw a task of FILE as string diagrams."""
    from lossloom.runtime.cli.rendering import render_file

    render_file(**options)


@main.command()
@click.argument("file")
@TASK
@click.option("--latex", is_flag=True, help="Print the formulas alone, for amsmath.")
@SET
def explain(file: str, task: str | None, latex: bool, settings: dict[str, str]) -> None:
    """Print a task's objective as formulas, who trains what, and the work that a step does."""
    from lossloom.compiler.explain import document

    program = load_program(file, settings_of(settings))
    found = program.task(task)
    click.echo((document.formulas_latex if latex else document.explain)(found, program.stage_of(found)))


@main.command()
@click.argument("file")
@click.option("--task", help="Settle only this task's claims.")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Also draw the proofs, as .svg, .tex or .dot.")
@click.option("--timeout", type=_SECONDS, default=10.0, show_default=True, help="Seconds for each claim.")
@JSON
@SET
def prove(**options: Any) -> None:
    """Prove or refute each claim of FILE. The exit status is 1 unless all are proved."""
    from lossloom.runtime.cli.proving import prove_file

    if options["out"]:
        program = load_program(options["file"], settings_of(options["settings"]))
        require_replaceable(options["out"], program_inputs(program))
    prove_file(**options)


@main.command()
@click.argument("file")
@TASK
@click.option("--timeout", type=_SECONDS, default=0.5, show_default=True, help="Seconds for each question.")
@SET
def audit(**options: Any) -> None:
    """Look for redundant laws, contradictions and cheap cheats in a task of FILE."""
    from lossloom.runtime.cli.proving import audit_file

    audit_file(**options)


@main.command("compile")
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .py file. Else it prints.")
@TASK
@SET
def export(file: str, out: Path | None, task: str | None, settings: dict[str, str]) -> None:
    """Write a task of FILE as a PyTorch module that needs no lossloom."""
    start_torch(traces=False)
    from lossloom.runtime.execute.user_python import bind_to_disk
    from lossloom.runtime.export.file import export_task

    if out and out.suffix != ".py":
        raise click.BadParameter("end its name in .py", param_hint="-o")
    program = load_program(file, settings_of(settings))
    code = bind_to_disk(program)
    with code.active(), redirect_stdout(sys.stderr):  # The user's own code may print.
        text = export_task(program, program.task(task), out)
    imported = [module.path for module in code.modules.values() if module.source is not None]
    write_text(out, stamped(text), [*program_inputs(program), *imported])


@main.command()
@click.argument("file")
@click.option("--out", type=click.Path(path_type=Path), help="A new folder for the run.")
@SET
@STEPS
@click.option("--stages", help="Run only these stages, as in a,b.")
@click.option("--task", help="Run only the stages of this task.")
@TRAINING_SEED
@DEVICE
@RESUME
@click.option(
    "--checkpoint-seconds", type=click.FloatRange(0), default=10.0, show_default=True, help="Time between checkpoints."
)
@click.option("--tensorboard", is_flag=True, help="Also log the figures for TensorBoard, in the run's folder.")
@click.option("--dry-run", is_flag=True, help="Try one batch, and print shapes and parameter counts.")
def train(**options: Any) -> None:
    """Run the stages of FILE."""
    if options["out"] is None and not options["dry_run"]:
        raise click.UsageError("Missing option '--out'.")
    start_torch()
    from lossloom.runtime.cli.training import train_file

    train_file(**options)


@main.command("eval")
@RUN
@click.option(
    "--data",
    multiple=True,
    metavar="[SOURCE=]PATH",
    help="Score every row of this table, folder, array file or file.py:name instead.",
)
@STAGE
@SET
@DEVICE
@TRUST
@JSON
def evaluate(device: str | None, **options: Any) -> None:
    """Measure each law of RUN on held-out data."""
    start_torch()
    from lossloom.runtime.cli.evaluating import evaluate_run
    from lossloom.runtime.train.devices import on_working_device

    on_working_device(device, lambda name: evaluate_run(device=name, **options))


@main.command()
@RUN
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The page.  [default: RUN/report.html]")
@SET
@DEVICE
@TRUST
def report(run: Path, out: Path | None, settings: dict[str, str], device: str | None, trust: bool) -> None:
    """Write one self-contained HTML page about RUN."""
    start_torch()
    from lossloom.runtime.report.page import report_page
    from lossloom.runtime.store.folder import RunFolder
    from lossloom.runtime.train.devices import on_working_device

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("end its name in .html", param_hint="-o")
    page, problems = on_working_device(
        device, lambda name: report_page(run, settings, name, trust), lambda written: "; ".join(written[1])
    )
    for problem in problems:
        click.echo(f"the parts that need the data are missing: {problem}", err=True)
    program = RunFolder.open(run).program(settings_of(settings))
    write_text(out or run / "report.html", page, [run, *program_inputs(program)])


# Unknown options pass through, so that a negative number can be an input.
@main.command(context_settings={"ignore_unknown_options": True})
@RUN
@click.argument("box")
@click.argument("inputs", nargs=-1)
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path),
    help="A picture, folder, table, .npy, .json or .txt. Else it prints.",
)
@click.option("--file", help="Take BOX from this .diag file, and run it on the weights of RUN.")
@click.option("--rows", type=click.IntRange(1, 100_000), help="How many samples to make, if BOX is random.")
@click.option("--zoom", type=click.IntRange(1, 32), default=1, help="Enlarge a picture this many times.")
@STAGE
@SET
@SEED
@DEVICE
@TRUST
def apply(device: str | None, **options: Any) -> None:
    """Run BOX, a trained learner or def, on one of INPUTS for each of its wires.

    An input is a picture or a folder of them, a table, a sentence or a .txt file of them, a .npy file, a label,
    a number or a list such as "[0.5, 1]".
    """
    if unknown := [text for text in options["inputs"] if text.startswith("--")]:
        raise click.NoSuchOption(unknown[0])
    start_torch(traces=False)
    from lossloom.runtime.cli.applying import apply_box
    from lossloom.runtime.train.devices import on_working_device

    on_working_device(device, lambda name: apply_box(device=name, **options))


main.add_command(analogy)
main.add_command(init)
