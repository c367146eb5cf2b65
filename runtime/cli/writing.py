"""Writes a command's text to its `-o` file."""

from pathlib import Path

import click


def write_text(out: Path | None, text: str) -> None:
    """With no file, it goes to standard output."""
    if out is None:
        click.echo(text, nl=False)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8", newline="\n")
    click.echo(f"wrote {out}", err=True)
