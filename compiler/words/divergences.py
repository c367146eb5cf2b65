"""The built-in divergences, between a model's value p and a target t."""

from collections.abc import Mapping

from lossloom.compiler.words import options
from lossloom.compiler.words.records import Divergence

WORDS: Mapping[str, Divergence] = {
    "mse": Divergence(help="the mean of (p - t)^2", operator="mse", zero_on="equal", faithful=True),
    "l1": Divergence(help="the mean of |p - t|", operator="l1", zero_on="equal", faithful=True),
    "huber": Divergence(
        help="the mean Huber loss",
        options={"delta": options.positive(1.0)},
        formula_name="Huber",
        operator="huber",
        zero_on="equal",
        faithful=True,
    ),
    "cosine": Divergence(
        help="one minus the cosine similarity",
        formula_name="Cos",
        operator="cosine",
        elementwise=False,
        zero_on="equal",
    ),
    "cross_entropy": Divergence(
        help="the cross-entropy of p against t. By default, a soft t has its own entropy taken off",
        kinds=("class", "bit", "image", "text"),
        takes_tokens=True,
        formula_name="CE",
        uses_logits=True,
        zero_on="equal labels",
        faithful=True,
        needs_probabilities=True,
    ),
    "bce": Divergence(
        help="the binary cross-entropy of p against t",
        kinds=("class", "bit", "image", "real"),
        uses_logits=True,
        zero_on="equal labels",
        faithful=True,
        needs_probabilities=True,
    ),
    "kl": Divergence(
        help="the Kullback-Leibler divergence",
        kinds=("class", "bit", "image", "gaussian"),
        uses_logits=True,
        zero_on="equal",
        faithful=True,
        needs_probabilities=True,
    ),
    "ssim": Divergence(
        help="one minus the structural similarity",
        kinds=("image",),
        options={"window": options.count(11)},
        formula_name="DSSIM",
        operator="ssim",
        zero_on="equal",
        faithful=True,
    ),
    "mmd": Divergence(
        help="the squared maximum mean discrepancy between the two batches",
        options={"scales": options.several(options.positive(), (0.01, 0.1, 1.0, 10.0))},
        operator="mmd",
        mixes_samples=True,
        elementwise=False,
        zero_on="equal",
    ),
    "infonce": Divergence(
        help="the cross-entropy of picking each row's partner by cosine similarity, averaged over both directions",
        options={"temperature": options.positive(0.1)},
        formula_name="InfoNCE",
        operator="infonce",
        mixes_samples=True,
        elementwise=False,
    ),
}
