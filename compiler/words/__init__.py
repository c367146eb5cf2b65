"""The words of the language. Each is one record, whether lossloom or another package declares it."""

from lossloom.compiler.words import options
from lossloom.compiler.words.calls import builtin, passes_gradient, record_of, source_record
from lossloom.compiler.words.defaults import default_architecture, default_divergence
from lossloom.compiler.words.records import Architecture, BoxWord, Divergence, Process, Source, Word
from lossloom.compiler.words.registry import ARCHITECTURES, BOXES, DIVERGENCES, PROCESSES, SOURCES, is_plugin

__all__ = [
    "ARCHITECTURES",
    "BOXES",
    "DIVERGENCES",
    "PROCESSES",
    "SOURCES",
    "Architecture",
    "BoxWord",
    "Divergence",
    "Process",
    "Source",
    "Word",
    "builtin",
    "default_architecture",
    "default_divergence",
    "is_plugin",
    "options",
    "passes_gradient",
    "record_of",
    "source_record",
]  # fmt: skip
