"""The `lossloom` command. Each subcommand imports what it needs, so that `check` starts without torch."""

import sys
from pathlib import Path
from typing import Any

import click

from lossloom.compiler.diagnostics import LossloomError
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.cli.writing import write_text

_RUN = click.argument("run", type=click.Path(path_type=Path))
_TASK = click.option("--task", help="Take this task, not the last stage's or the file's last.")
_JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
_SECONDS = click.FloatRange(0, 1e6, min_open=True)
_STAGE = click.option("--stage", help="Use the weights of this stage, not of the last.")
_DEVICE = click.option("--device", help="cpu, cuda, cuda:N or mps.  [default: a GPU if there is one]")
_TRUST = click.option("--trust", is_flag=True, help="Let a run from elsewhere execute the Python that it names.")
_SEED = click.option("--seed", type=int, default=0, show_default=True, help="Seed of all that is random.")


def _settings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if wrong := [name for name, equals, _ in pairs if not equals]:
        raise click.BadParameter(f"write NAME=VALUE, not {wrong[0]!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


_SET = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_settings,
    help="Override a const (lr=0.01), or an option of a law (Lens.PutGet.weight=0) or a stage (main.batch=32).",
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LossloomError as error:
            click.echo(error, err=True)
        except BrokenPipeError:
            raise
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
@click.argument("file")
@_TASK
@_SET
def check(**options: Any) -> None:
    """Parse and type-check FILE."""
    from lossloom.runtime.cli.checking import check_file

    check_file(**options)


@main.command()
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .svg, .tex or .dot file. Else it prints SVG.")
@_TASK
@click.option("--law", multiple=True, help="Draw only this law. It can be repeated.")
@click.option("--box", help="Draw this def, source or learner instead.")
@click.option("--expand", is_flag=True, help="Open every def.")
@_SET
def render(**options: Any) -> None:
    """Draw a task of FILE as string diagrams."""
    from lossloom.runtime.cli.rendering import render_file

    render_file(**options)


@main.command()
@click.argument("file")
@_TASK
@click.option("--latex", is_flag=True, help="Print the formulas alone, for amsmath.")
@_SET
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
@_JSON
@_SET
def prove(**options: Any) -> None:
    """Prove or refute each claim of FILE. The exit status is 1 unless all are proved."""
    from lossloom.runtime.cli.proving import prove_file

    prove_file(**options)


@main.command()
@click.argument("file")
@_TASK
@click.option("--timeout", type=_SECONDS, default=0.5, show_default=True, help="Seconds for each question.")
@_SET
def audit(**options: Any) -> None:
    """Look for redundant laws, contradictions and cheap cheats in a task of FILE."""
    from lossloom.runtime.cli.proving import audit_file

    audit_file(**options)


@main.command("compile")
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .py file. Else it prints.")
@_TASK
@_SET
def export(file: str, out: Path | None, task: str | None, settings: dict[str, str]) -> None:
    """Write a task of FILE as a PyTorch module that needs no lossloom."""
    from lossloom.runtime.export.file import export_task

    if out and out.suffix != ".py":
        raise click.BadParameter("end its name in .py", param_hint="-o")
    program = load_program(file, settings_of(settings))
    write_text(out, export_task(program, program.task(task), out))


@main.command()
@click.argument("file")
@click.option("--out", type=click.Path(path_type=Path), help="A new folder for the run.")
@_SET
@click.option("--steps", type=click.IntRange(min=1), help="Stop each stage after at most this many steps.")
@click.option("--stages", help="Run only these stages, as in a,b.")
@click.option("--task", help="Run only the stages of this task.")
@click.option("--seed", type=int, help="Seed of all that is random.  [default: 0, or that of the run to resume]")
@_DEVICE
@click.option("--resume", is_flag=True, help="Go on from the last good checkpoint in --out, if there is one.")
@click.option(
    "--checkpoint-seconds", type=click.FloatRange(0), default=10.0, show_default=True, help="Time between checkpoints."
)
@click.option("--tensorboard", is_flag=True, help="Also log the figures for TensorBoard, in the run's folder.")
@click.option("--dry-run", is_flag=True, help="Try one batch, and print shapes and parameter counts.")
def train(**options: Any) -> None:
    """Run the stages of FILE."""
    if options["out"] is None and not options["dry_run"]:
        raise click.UsageError("Missing option '--out'.")
    from lossloom.runtime.cli.training import train_file

    train_file(**options)


@main.command("eval")
@_RUN
@_STAGE
@_SET
@_DEVICE
@_TRUST
@_JSON
def evaluate(**options: Any) -> None:
    """Measure each law of RUN on held-out data."""
    from lossloom.runtime.cli.evaluating import evaluate_run

    evaluate_run(**options)


@main.command()
@_RUN
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The page.  [default: RUN/report.html]")
@_SET
@_DEVICE
@_TRUST
def report(run: Path, out: Path | None, settings: dict[str, str], device: str | None, trust: bool) -> None:
    """Write one self-contained HTML page about RUN."""
    from lossloom.runtime.report.page import report_page

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("end its name in .html", param_hint="-o")
    page, problems = report_page(run, settings, device or "auto", trust)
    for problem in problems:
        click.echo(f"the parts that need the data are missing: {problem}", err=True)
    write_text(out or run / "report.html", page)


# Unknown options pass through, so that a negative number can be an input.
@main.command(context_settings={"ignore_unknown_options": True})
@_RUN
@click.argument("box")
@click.argument("inputs", nargs=-1)
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A picture, .npy, .json or .txt. Else it prints.")
@click.option("--file", help="Take BOX from this .diag file, and run it on the weights of RUN.")
@click.option("--rows", type=click.IntRange(1, 100_000), help="How many samples to make, if BOX is random.")
@click.option("--zoom", type=click.IntRange(1, 32), default=1, help="Enlarge a picture this many times.")
@_STAGE
@_SET
@_SEED
@_DEVICE
@_TRUST
def apply(**options: Any) -> None:
    """Run BOX, a trained learner or def, on one of INPUTS for each of its wires.

    An input is a picture, a .npy file, a label, a number or a list such as "[0.5, 1]".
    """
    if unknown := [text for text in options["inputs"] if text.startswith("--")]:
        raise click.NoSuchOption(unknown[0])
    from lossloom.runtime.cli.applying import apply_box

    apply_box(**options)
