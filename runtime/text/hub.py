"""Loads from Hugging Face, by name or from a folder, with no pickle and none of a model's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lossloom.compiler.diagnostics import fault


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """Gives the `transformers` module, with its notes about unused weights silenced."""
    try:
        import transformers
    except ImportError:
        hint = 'in your copy of lossloom, run: pip install ".[text]"'
        raise fault("missing-extra", f"`{name}` needs the transformers library", hint=hint) from None
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())[:300]
        hint = "give a model's name on the Hugging Face hub, or a folder with its config.json and safetensors"
        raise fault("bad-model", f"`{name}` can't be loaded: {reason}", hint=hint) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
