"""Makes docs/patterns.md and the manual's diagrams from `diagrams/`. Usage: python -m tests.showing.gallery"""

import re
from pathlib import Path

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.explain.document import formulas_text

DOCS = Path(__file__).parents[2] / "docs"
INTRODUCTION = """# Patterns

Each pattern is a task with holes, ready for a [`use`](language.md#patterns). Numbers refer to *A Pattern Language for
Machine Learning Tasks*. In a formula, D is the [default divergence](language.md#types) of the type that you fill in.
[Reading a diagram](seeing.md#reading-a-diagram) explains the pictures.

`make gallery` generates this page from [`diagrams/std`](../diagrams/std).
"""


def pages():
    """The text of each generated file, by its path."""
    made = {DOCS / "pictures/recolour.svg": load_program("recolour").task()._repr_svg_()}
    sections, names = [], []
    for path in sorted(LIBRARY.glob("std/*.diag")):
        program = load_program(path)
        for comment, name, parameters in re.findall(
            r"((?:^#.*\n)+)task (\w+)(.*?) \{$",
            program.files[0].text.replace("(\n  ", "(").replace(",\n) {", ") {").replace(",\n  ", ", "),
            re.MULTILINE,
        ):
            task, advice = program.task(name), re.sub(r"^# ", "", comment, flags=re.MULTILINE)
            made[DOCS / f"pictures/{name}.svg"] = task._repr_svg_()
            holes = (
                re.sub(r", (?=source|learner|process|const)", ",\n  ", parameters).replace("(", "(\n  ", 1)[:-1] + "\n)"
            )
            formulas = formulas_text(task, None).removeprefix("Objective\n")
            names.append(f"[{name}](#{name.lower()})")
            sections.append(
                f'## {name}\n\n{advice}\n```text\nimport "std/{path.stem}"\n\n{name}{holes}\n```\n\n'
                f"![The laws of {name}](pictures/{name}.svg)\n\n```text\n{formulas}\n```\n"
            )
    return made | {DOCS / "patterns.md": "\n".join([INTRODUCTION, ",\n".join(names) + "\n", *sections])}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
