"""The experiments on sprites. Usage: python -m tests.experiments.sprites [NAME ...]"""

from functools import cache

import torch

from tests.experiments.common import RUNS, correlation, main, save_grid, share, sources, trained
from tests.experiments.judges import chances, picture_judge, reads

ALL_ONES = {"reading": 1, "small": 1, "Shapes.Lens.PutGet.weight": 1, "Colours.Lens.PutGet.weight": 1}


def colour(pictures):
    """The brightest channel, which is the hue's class."""
    return pictures.sum((2, 3)).argmax(1)


def outline(pictures):
    brightness = pictures.amax(1)
    return brightness > brightness.amax((1, 2), keepdim=True) / 2


def overlap(one, other):
    return ((outline(one) & outline(other)).sum((1, 2)) / (outline(one) | outline(other)).sum((1, 2))).mean()


def middle(pictures):
    """Of the box around the outline."""
    places, spans = torch.arange(32.0), (outline(pictures).any(axis) for axis in (1, 2))
    return torch.stack([(places.where(on, 99).amin(1) + places.where(on, -1).amax(1)) / 2 for on in spans], 1)


@cache
def judge_and_test_set():
    train, test = sources("sprites", "scenes")
    judge = picture_judge("sprites", lambda step: train.batch(("judge",), step, 64)[:2], 3, 32, 3, 4000)
    pictures, shapes, colours = test.batch(("test",), 0, 2000)
    print(f"the judge reads {share(reads(judge, pictures) == shapes)} of real shapes")
    return judge, pictures, shapes, colours


def judge_edits(run):
    judge, pictures, shapes, colours = judge_and_test_set()
    offsets = torch.randint(1, 3, (2, len(pictures)), generator=torch.Generator().manual_seed(0))
    new_shapes, new_colours = (shapes + offsets[0]) % 3, (colours + offsets[1]) % 3
    reshaped, recoloured = run["put_shape"](pictures, new_shapes), run["put_colour"](pictures, new_colours)
    moved = (middle(reshaped) - middle(pictures)).norm(dim=1)
    print(
        f"  hue right in {share(colour(recoloured) == new_colours)}, outline IoU {overlap(pictures, recoloured):.3f}, "
        f"shape kept in {share(reads(judge, recoloured) == shapes)}\n"
        f"  shape right in {share(reads(judge, reshaped) == new_shapes)}, "
        f"hue kept in {share(colour(reshaped) == colours)}, "
        f"moved {moved.mean():.2f} pixels, and at most 2 in {share(moved <= 2)}"
    )


def sprites():
    judge_edits(run := trained("sprites", "sprites"))
    save_grid("sprites_edits", run["edits"](rows=6))


def balanced():
    judge_edits(
        trained(
            "sprites_balanced",
            "sprites",
            ALL_ONES | {f"{stage}.balance": True for stage in ("recognise", "reshape", "edit")},
        )
    )


def blue_circle():
    judge, pictures, _, _ = judge_and_test_set()
    targets = torch.rand(len(pictures), 1, generator=torch.Generator().manual_seed(0))

    def measured(found):
        red, green, blue = found.mean((2, 3)).T
        blueness = (blue - (red + green) / 2).relu() / found.mean((2, 3)).amax(1).clamp(min=1e-6)
        return blueness * (0.7 + 0.3 * chances(judge, found)[:, 0])

    run = trained("blue_circle", "blue_circle")
    save_grid("blue_circle", run["edits"](rows=6))
    blank = trained(
        "blue_circle_blank", "blue_circle", {"memory": 0, "edit.load": RUNS / "blue_circle"}, "--stages", "edit"
    )
    for name, found in (("with the complement", run), ("without it", blank)):
        edited, undone = found["edited"](pictures, targets), found["undone"](pictures, targets)
        print(
            f"  {name}: r = {correlation(measured(edited), targets):.3f}, outline IoU {overlap(pictures, edited):.2f}; "
            f"undone with squared error {(undone - pictures).square().mean():.5f} "
            f"and hue right in {share(colour(undone) == colour(pictures))}"
        )


def stack():
    judge, pictures, shapes, colours = judge_and_test_set()
    run = trained("stack", "stack")
    popped = torch.cat(run["recall"](*pictures.chunk(5)))
    right = (reads(judge, popped) == shapes, colour(popped) == colours)
    print(f"  popped in order: shape {share(right[0])}, colour {share(right[1])}, both {share(right[0] & right[1])}")
    print(
        f"  the autoencoder alone keeps the shape in {share(reads(judge, run['dec'](run['enc'](pictures))) == shapes)}"
    )
    save_grid("stack_recall", run["pushed_and_popped"](rows=3))


def cyclegan():
    _, pictures, _, colours = judge_and_test_set()
    run = trained("cyclegan", "cyclegan")
    for name, start, end in (("to_blue", 0, 2), ("to_red", 2, 0)):
        moved = run[name](own := pictures[colours == start])
        print(f"  {name}: hue right in {share(colour(moved) == end)}, outline IoU {overlap(own, moved):.2f}")
    save_grid("cyclegan_translations", run["translations"](rows=4))


def perceptual():
    judge, pictures, shapes, colours = judge_and_test_set()
    rows = [pictures[:10]]
    for name, settings in (("perceptual_pixels", {"perception": 0}), ("perceptual", {})):
        run = trained(name, "perceptual", settings)
        rows.append((again := run["dec"](run["enc"](pictures)))[:10])
        print(
            f"  shape kept in {share(reads(judge, again) == shapes)}, hue in {share(colour(again) == colours)}, "
            f"squared error {(again - pictures).square().mean():.5f}"
        )
    save_grid("perceptual", list(torch.stack(rows, 1)))


if __name__ == "__main__":
    main(sprites, balanced, blue_circle, stack, cyclegan, perceptual)
