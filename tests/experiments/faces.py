"""The experiments on faces.

No picture of them is kept in the project. Usage: python -m tests.experiments.faces [NAME ...]
"""

from functools import cache

import torch

from lossloom.runtime.apps.report.images import grid_of
from tests.experiments.common import DATA, RUNS, main, share, sources, trained, whole
from tests.experiments.judges import chances, picture_judge, reads

FACES = {"data": DATA / "faces"}


@cache
def judge_and_test_set():
    train, test = sources("faces", "faces", FACES)

    def next_batch(step):
        pictures, labels = train.batch(("judge",), step, 64)
        return pictures.flip(3) / 255 if step % 2 else pictures / 255, labels

    judge, (pictures, labels) = picture_judge("faces", next_batch, 1, 64, 2, 1500), whole(test)
    print(f"the judge reads {share(reads(judge, pictures / 255) == labels)} of the test set")
    return judge, pictures / 255, labels, torch.cat([pictures, whole(train)[0]]) / 255


def judge_edits(run):
    judge, pictures, labels, everyone = judge_and_test_set()
    edited = run["put"](pictures, 1.0 - labels)
    nearest = torch.cdist(edited.flatten(1), everyone.flatten(1)).argmin(1)
    smiles = [
        chances(judge, run["smiling"](pictures, torch.full((len(labels),), at)))[:, 1].mean()
        for at in (-0.5, 0, 0.5, 1, 1.5)
    ]
    print(
        f"  target read in {share(reads(judge, edited) == 1 - labels)}; "
        f"the nearest of {len(everyone):,} photographs is "
        f"the original in {share(nearest == torch.arange(len(labels)))}\n"
        f"  the judge's chance of a smile from -0.5 to 1.5: {', '.join(f'{value:.2f}' for value in smiles)}"
    )


def faces():
    judge_edits(run := trained("faces", "faces", FACES))
    grid_of(run["strip"](rows=6), 2).save(RUNS / "faces" / "strip.png")


def balanced():
    ones = {"reading": 1, "Small.weight": 1, "Compress.Small.weight": 1, "Compress.Typical.weight": 1}
    judge_edits(trained("faces_balanced", "faces", FACES | ones | {"compress.balance": True, "edit.balance": True}))


if __name__ == "__main__":
    main(faces, balanced)
