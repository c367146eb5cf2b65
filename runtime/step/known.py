"""The PyTorch layers and functions whose effect on the rows of a batch is known.

Each is listed on one condition, which `tracing` checks: that its result has the batch, whole, on its first axis.
That rules out a sum over rows or a transpose, and leaves the few operations that mix rows and keep their shape.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from torch import Tensor, nn


class Effect(IntEnum):
    ROWWISE = 0
    ACROSS_ROWS = 1
    RANDOM = 2
    UNKNOWN = 3


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPING = words("view reshape expand repeat unflatten new_zeros new_ones new_full")
IN_PLACE_OPERATORS = words("iadd isub imul itruediv")
_ROWWISE = (
    RESHAPING
    | IN_PLACE_OPERATORS
    | words("""
    add sub mul div truediv floordiv mod pow neg pos abs gt ge lt le eq ne and or invert
    exp expm1 log log1p sqrt rsqrt square reciprocal sin cos tanh sigmoid erf sign floor ceil round clamp clip lerp
    maximum minimum where masked_fill relu relu6 leaky_relu gelu silu elu selu celu mish softplus softsign hardtanh
    hardswish hardsigmoid logsigmoid log_sigmoid prelu glu sum mean amax amin max min var std norm logsumexp
    cat concat stack chunk split unbind flatten squeeze unsqueeze permute transpose movedim view_as reshape_as expand_as
    contiguous clone detach float double to type_as size dim zeros_like ones_like full_like linear matmul bmm
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d layer_norm group_norm rms_norm interpolate pixel_shuffle
    pixel_unshuffle avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_max_pool2d cosine_similarity argmin argmax embedding
""")
)
# Where each takes the axis that it works along: a position among its arguments, and its default.
_ALONG: Mapping[str, tuple[int, int | None]] = {
    **dict.fromkeys(("softmax", "log_softmax", "cumsum", "flip"), (1, None)),
    "roll": (2, None),
    "normalize": (2, 1),
}
_ATTRIBUTES = words("shape ndim dtype device T mT values indices")
FUNCTIONS = _ROWWISE | _ALONG.keys() | words("dropout dropout2d pad scaled_dot_product_attention")

_ROWWISE_LAYERS = words("""
    Linear Bilinear Identity Flatten Unflatten Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d
    ReLU ReLU6 LeakyReLU PReLU GELU SiLU ELU SELU CELU Mish Tanh Sigmoid LogSigmoid Softplus Softsign Hardtanh Hardswish
    Hardsigmoid GLU LayerNorm GroupNorm RMSNorm Upsample UpsamplingNearest2d UpsamplingBilinear2d PixelShuffle
    PixelUnshuffle MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d
    AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d ReflectionPad2d ReplicationPad2d
""")


_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d)
MODAL_LAYERS = (*_DROPOUTS, *_BATCH_NORMS, *_INSTANCE_NORMS, nn.MultiheadAttention)


def of_function(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Effect:
    """`name` is a function's or a tensor method's. A trailing underscore makes no difference."""
    name = name.strip("_")

    def argument(position: int, keyword: str, default: Any) -> Any:
        return args[position] if len(args) > position else kwargs.get(keyword, default)

    known = name in _ROWWISE and "out" not in kwargs
    if name == "embedding":
        known = argument(3, "max_norm", None) is None and not argument(6, "sparse", False)
        known &= not argument(5, "scale_grad_by_freq", False)
    if name == "getitem":
        indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        known = all(index is None or index is Ellipsis or isinstance(index, int | slice) for index in indices)
    elif name == "getattr":
        known = args[1] in _ATTRIBUTES
    elif name in _ALONG:
        position, default = _ALONG[name]
        axes = args[1:] if name == "flip" and args[2:] else argument(position, "dim", kwargs.get("dims", default))
        known = _avoids_rows(argument(0, "input", None), axes)
    elif name == "pad":
        known = len(argument(1, "pad", ())) < 2 * args[0].dim()
    elif name in ("dropout", "dropout2d"):
        return _dropout(argument(1, "p", 0.5), argument(2, "training", True))
    elif name == "scaled_dot_product_attention":
        return _dropout(argument(4, "dropout_p", 0), True) if args and args[0].dim() > 2 else Effect.UNKNOWN
    return Effect.ROWWISE if known else Effect.UNKNOWN


def of_layer(layer: nn.Module, args: Sequence[Any]) -> Effect:
    """`layer` is of one of torch's own classes, exactly."""
    name = type(layer).__name__
    if name in _ROWWISE_LAYERS:
        return Effect.ROWWISE
    if isinstance(layer, _DROPOUTS):
        return _dropout(layer.p, layer.training)
    if isinstance(layer, _BATCH_NORMS):
        return Effect.ACROSS_ROWS if layer.training or layer.running_mean is None else Effect.ROWWISE
    if isinstance(layer, _INSTANCE_NORMS):
        return Effect.ACROSS_ROWS if layer.training and layer.track_running_stats else Effect.ROWWISE
    if isinstance(layer, nn.Softmax | nn.LogSoftmax) and _avoids_rows(args[0], layer.dim):
        return Effect.ROWWISE
    if isinstance(layer, nn.MultiheadAttention) and layer.batch_first and args and args[0].dim() == 3:
        return _dropout(layer.dropout, layer.training)
    return Effect.UNKNOWN


def _dropout(rate: float, training: bool) -> Effect:
    return Effect.RANDOM if rate and training else Effect.ROWWISE


def _avoids_rows(tensor: Tensor, axes: Any) -> bool:
    axes = axes if isinstance(axes, tuple | list) else (axes,)
    return bool(axes) and all(isinstance(axis, int) and axis % tensor.dim() for axis in axes)
