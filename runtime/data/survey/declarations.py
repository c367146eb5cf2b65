"""What `init` has seen of some data, as `.diag` declarations."""

import re
import unicodedata
from dataclasses import dataclass, field

from lossloom.compiler.types import KINDS
from lossloom.runtime.data.tables.headers import column_key

# The names that the templates use for types and tasks.
TAKEN = {
    *("Row", "Picture", "Code", "Main", "Predict", "Compress", "Lens", *KINDS),
    *("Classification", "Autoencoder", "PerceptualAutoencoder", "VAE", "LatentSplit", "VQVAE"),
    *("Manipulation", "StrongManipulation", "ComplementManipulation", "Overwriting", "Confidence"),
    *("GAN", "WGAN", "CycleGAN"),
}


@dataclass
class Survey:
    """The declarations that describe some data, and the facts that `init` needs to fill in a template.

    `item` is the type of one row or picture, and `attribute` that of what is to be predicted or edited.
    A table's `rows` are those to train on, and its `report` has a line for each column.
    """

    item: str
    rows: int
    declarations: list[str] = field(default_factory=list)
    attribute: str | None = None
    labels: list[str] = field(default_factory=list)
    report: list[str] = field(default_factory=list)
    has_classes: bool = False


def quoted(text: object) -> str:
    return '"' + " ".join(str(text).splitlines()).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _words(name: str) -> list[str]:
    """The words of a column's name, with only the characters that a `.diag` name may have."""
    return [word for word in re.sub(r"\W", "", column_key(name)).split("_") if word]


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def field_name(name: str, taken: set[str]) -> str:
    joined = "_".join(_words(name)) or "column"
    return _unused(joined if re.match(r"[^\W\d]", joined) else f"_{joined}", taken)


def type_name(name: str, taken: set[str]) -> str:
    joined = "".join(word[:1].upper() + word[1:] for word in _words(name))
    joined = joined if re.fullmatch(r"[A-Z]\w*", joined) else f"Column{joined}"
    return _unused(re.sub(r"\W", "", unicodedata.normalize("NFC", joined)), taken)
