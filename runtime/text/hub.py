"""Loads from Hugging Face, by name or from a folder, with no pickle and none of a model's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn

from lossloom.compiler.diagnostics import user_error


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """Gives the `transformers` module, with its notes about unused weights silenced."""
    try:
        import transformers
    except ImportError:
        hint = 'in your copy of lossloom, run: pip install ".[text]"'
        raise user_error("missing-extra", f"`{name}` needs the transformers library", hint=hint) from None
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        reason = " ".join(str(error).split())[:300]
        hint = "give a model's name on the Hugging Face hub, or a folder with its config.json and safetensors"
        raise user_error("bad-model", f"`{name}` can't be loaded: {reason}", hint=hint) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def weights_of(auto_class: Any, name: str) -> Any:
    """The model of this name, as one of transformers' `AutoModel` classes loads it."""
    return auto_class.from_pretrained(name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32)


def first_blocks(model: Any, layers: int | None) -> Any:
    """Keeps the first blocks of a model: a ResNet's stages, or a transformer's layers."""
    if layers is not None:
        blocks = next((part for part in model.modules() if isinstance(part, nn.ModuleList)), nn.ModuleList())
        if len(blocks) < layers:
            raise ValueError(f"it has only {len(blocks)} blocks to keep")
        del blocks[layers:]
    return model


class Pretrained(nn.Module):
    """Wraps a pretrained model, which stays in evaluation mode: no dropout, and its original batch statistics."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.eval()
        return self
