"""The experiments on MNIST. Usage: python -m tests.experiments.digits [NAME ...]"""

from functools import cache

import torch
from scipy.cluster.vq import kmeans2

from tests.experiments.common import (
    MNIST,
    chart,
    correlation,
    held_out,
    main,
    save_chart,
    save_grid,
    share,
    sources,
    trained,
    whole,
)
from tests.experiments.judges import chances, picture_judge, reads

ALL_ONES = MNIST | {"reading": 1, "direct": 1}


def ink(pictures):
    return pictures.sum((1, 2, 3))


def slant(pictures):
    """The image moment mu11 / mu02."""
    mass = pictures[:, 0] / ink(pictures)[:, None, None]
    y, x = torch.meshgrid(torch.arange(28.0), torch.arange(28.0), indexing="ij")
    dx, dy = (axis - (mass * axis).sum((1, 2), keepdim=True) for axis in (x, y))
    return (mass * dx * dy).sum((1, 2)) / (mass * dy * dy).sum((1, 2))


@cache
def judge_and_test_set():
    train, test = sources("digits", "digits", MNIST)
    judge = picture_judge("digits", lambda step: train.batch(("judge",), step, 64), 1, 28, 10, 4000)
    pictures, labels = whole(test)
    print(f"the judge reads {(reads(judge, pictures) == labels).float().mean():.2%} of the test set")
    return judge, pictures, labels


def judge_edits(run, picture=None):
    judge, pictures, labels = judge_and_test_set()
    targets = (labels + torch.randint(1, 10, labels.shape, generator=torch.Generator().manual_seed(0))) % 10
    edited = run["put"](pictures, targets)
    kept = ", ".join(f"{each.__name__} r = {correlation(each(pictures), each(edited)):.3f}" for each in (slant, ink))
    print(f"  target read in {share(reads(judge, edited) == targets)}, {kept}")
    if picture:
        save_grid(picture, [pictures[:5], *(run["put"](pictures[:5], torch.full((5,), digit)) for digit in range(10))])


def digits():
    for seed in range(3):
        judge_edits(trained(f"digits_{seed}", "digits", MNIST, "--seed", seed), "digits_edits" * (not seed))


def strong_digits():
    for seed in range(3):
        judge_edits(trained(f"strong_{seed}", "strong_digits", MNIST, "--seed", seed), "strong_edits" * (not seed))


def balanced():
    judge_edits(trained("digits_ones", "digits", ALL_ONES))
    judge_edits(trained("digits_balanced", "digits", ALL_ONES | {"main.balance": True}))


def digits_stages():
    judge_edits(trained("digits_stages", "digits_stages", MNIST))
    for stage, law in (("a", "Classification.Classify"), ("b", "Edit.Read"), ("d", "Copy.Read")):
        print(f"  after stage {stage}: {held_out('digits_stages', stage, law)[0]:.2%} of the test set")


def generations():
    trained("generations", "generations", MNIST)

    def accuracies(stage, law):
        return held_out("generations", stage, law)

    copies = zip(accuracies("copy_out", "Copy.Read"), accuracies("copy_back", "Copy.Read"), strict=True)
    lines = {
        "direct copy": [*accuracies("start", "Copied.Classify"), *(value for pair in copies for value in pair)],
        "by VAE": accuracies("start", "Dreamt.Classify") + accuracies("by_vae", "Read"),
        "by manipulator": accuracies("start", "Read") + accuracies("by_put", "Edit.Read"),
    }
    figure, (axes,) = chart(width=5)
    for name, values in lines.items():
        print(f"  {name}: {', '.join(f'{value:.1%}' for value in values)}")
        axes.plot([100 * value for value in values], "o-", label=name)
    axes.set(xlabel="generation", ylabel="test accuracy, %")
    axes.legend(frameon=False)
    save_chart("generations", figure)


def judge_samples(run, name):
    found = chances(judge_and_test_set()[0], run["sampled"](rows=5000))
    counts = found.argmax(1).bincount(minlength=10) / len(found)
    print(
        f"  the judge is 90% sure of {share(found.amax(1) > 0.9)}; each "
        f"digit is {counts.min():.1%} to {counts.max():.1%}"
    )
    save_grid(f"{name}_samples", run["samples"](rows=3))


def vae():
    judge_samples(run := trained("vae", "vae", MNIST), "vae")
    print(f"  negative ELBO {sum(law['loss'] for law in run.evaluate().values()):.1f} nats")


def gan():
    judge_samples(trained("gan", "gan", MNIST), "gan")


def energy():
    run = trained("energy", "energy", MNIST)
    train, test = (whole(split)[0] for split in sources("energy", "digits", MNIST))
    rows, centred = train.flatten(1), test.flatten(1) - train.flatten(1).mean(0)
    axes = torch.linalg.eigh(rows.T.cov()).eigenvectors[:, -16:]
    ours, exact = run["restore"](run["project"](test)) - test, centred @ axes @ axes.T - centred
    print(f"  PCA: squared error {ours.square().mean():.5f}, and {exact.square().mean():.5f} by eigenvectors")
    codes = run["project"](test)
    centres = torch.from_numpy(kmeans2(run["project"](train).numpy(), 20, 50, minit="++", seed=0)[0])
    lloyd = torch.cdist(codes, centres).amin(1).square().mean() / codes.shape[1]
    print(f"  k-means: {(run['nearest'](codes) - codes).square().mean():.4f}, and {lloyd:.4f} by Lloyd's algorithm")
    save_grid("energy_views", list(torch.stack(run["views"](rows=10), 1)))


def accuracies():
    for name in ("classifier", "residual", "simclr"):
        for law, figures in trained(name, name, MNIST).evaluate().items():
            print(f"  {law}: {figures['accuracy']:.2%}")


if __name__ == "__main__":
    main(digits, strong_digits, balanced, digits_stages, generations, vae, gan, energy, accuracies)
