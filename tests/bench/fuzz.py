"""Fuzzes the parser, the checker and the scheduler with atheris. Usage: python -m tests.bench.fuzz [SECONDS]

A find is any exception but a LossloomError that has a message. The first is printed with the text that raised it,
and ends the run with a status that isn't zero.
"""

import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lossloom.compiler"]):
    from lossloom.compiler import LossloomError, load_program
    from lossloom.compiler.diagnostics import LossloomWarning, SourceFile, warn
    from lossloom.compiler.elaborate.files import LIBRARY
    from lossloom.compiler.elaborate.lint import network_warnings
    from lossloom.compiler.explain.document import explain
    from lossloom.compiler.words import BOXES
    from lossloom.compiler.words.boxes import WIRING

TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|->|~~|\*\*|\S')
FILES = [*LIBRARY.glob("*/*.diag"), *Path(__file__).parents[1].glob("language/errors/*.diag")]
SEEDS = [" ".join(TOKEN.findall(re.sub("#.*", "", path.read_text("utf-8")))) for path in FILES]
ODD = [
    *BOXES,
    *WIRING,
    "0",
    "-1",
    "1e300",
    "0.5",
    '""',
    "[]",
    "()",
    "[[]]",
    "true",
    "record[]",
    "text",
    "real",
    "bit",
    "_",
]
EVERY = sorted({token for seed in SEEDS for token in seed.split()})


def mutated(data, most, seed):
    """Mostly whole tokens, so that many texts get past the parser."""
    chance = random.Random(seed)
    if chance.random() < 0.1:
        return atheris.Mutate(data, most)
    tokens = TOKEN.findall(data.decode(errors="ignore")) or ["task"]
    at, kind = chance.randrange(len(tokens)), chance.random()
    if kind < 0.75:
        at = chance.choice([at for at, token in enumerate(tokens) if token[0].isalnum() or token[0] == '"'] or [at])
        tokens[at] = chance.choice(
            chance.choice([ODD, EVERY, [token for token in tokens if token[0].isalpha()] or ODD])
        )
    else:
        other = chance.choice(SEEDS).split()
        start = chance.randrange(len(other))
        tokens[at : at + chance.randrange(4)] = other[start : start + chance.randrange(6)]
    return " ".join(tokens).encode()[:most]


def check(data):
    text = data.decode(errors="replace")
    try:
        compile_or_refuse(text)
    except Exception:
        print("FOUND", text, sep="\n", flush=True)
        raise


def compile_or_refuse(text):
    try:
        program = load_program(SourceFile(LIBRARY / "examples/fuzzed.diag", text))
        explain(task := program.task(), program.stage_of(task))
        warn(network_warnings(program))
    except LossloomError as error:
        if not error.diagnostics:
            raise
        str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore", LossloomWarning)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(seed, encoding="utf-8")
        options = [
            corpus,
            f"-max_total_time={(sys.argv[1:] or [600])[0]}",
            f"-artifact_prefix={tempfile.gettempdir()}/lossloom-",
            "-max_len=4000",
            "-timeout=60",
            "-verbosity=0",
            "-print_final_stats=1",
        ]
        atheris.Setup([sys.argv[0], *options], check, custom_mutator=mutated)
        atheris.Fuzz()
