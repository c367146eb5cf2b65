"""Pretrained image models, fitted to a box's wires."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lossloom.runtime.nets.layers import Port, linear_head, one_or_all
from lossloom.runtime.text.hub import Pretrained
from lossloom.runtime.text.preprocessing import Preprocessing


class ImageClassifier(Pretrained):
    """An image model with its pretrained head. `order` lists the head's outputs in the wire's order."""

    def __init__(self, model: Any, preprocess: Preprocessing, order: list[int]) -> None:
        super().__init__(model)
        self.preprocess, self.order = preprocess, order

    def forward(self, pictures: Tensor) -> Any:
        return self.model(pixel_values=self.preprocess(pictures)).logits[:, self.order]


class ImageFeatures(Pretrained):
    """An image backbone. An output shaped like its feature maps or their mean gets those, and any other a new head."""

    def __init__(self, model: Any, preprocess: Preprocessing, picture: Port, outputs: Sequence[Port]) -> None:
        super().__init__(model)
        self.preprocess = preprocess
        with torch.no_grad():
            maps, code = self._features(torch.zeros(1, *picture.shape))
        self.heads = nn.ModuleList()
        self.gives_maps = [port.shape == maps.shape[1:] for port in outputs]
        for port, gives_maps in zip(outputs, self.gives_maps, strict=True):
            if len(port.shape) > 1 and not gives_maps:
                raise ValueError(f"its features have shape {list(maps.shape[1:])}, or {code.shape[1]} when pooled")
            needs_no_head = gives_maps or port.size == code.shape[1]
            self.heads.append(nn.Identity() if needs_no_head else linear_head(code.shape[1], port))

    def _features(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.model(pixel_values=self.preprocess(pictures)).last_hidden_state
        return maps, maps.mean((2, 3) if maps.dim() == 4 else 1)

    def forward(self, pictures: Tensor) -> Any:
        maps, code = self._features(pictures)
        heads = zip(self.heads, self.gives_maps, strict=True)
        return one_or_all([maps if gives_maps else head(code) for head, gives_maps in heads])
