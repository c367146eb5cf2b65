"""`image[channels, height, width]`: floats from 0 to 1, which may be given as bytes."""

import torch
from torch import Tensor

from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.tensors import Placement, WireSpec, with_sample_shape


def image_wire(batch: Tensor, spec: WireSpec, place: Placement, check_labels: bool) -> Tensor:
    """A batch of images as floats on the device. uint8 is scaled to run from 0 to 1."""
    batch = with_sample_shape(batch, spec)
    if batch.dtype == torch.uint8:
        return batch.to(place.device).to(place.dtype) / 255  # Bytes are quicker to move than floats.
    return batch.to(place.device, place.dtype)


class ImageType(RuntimeType):
    convert = staticmethod(image_wire)
    has_table_columns = False  # Its schema's columns only record the range of its pixel values.
    range_hint = "an image is floats from 0 to 1, or uint8"

    @property
    def is_picture(self) -> bool:
        return self.shape[0] in (1, 3, 4)  # Grey, RGB or RGBA.

    def holds_fractions(self, batch: Tensor) -> bool:
        return batch.dtype != torch.uint8
