"""The physics-informed network and the counterfactual editor. Usage: python -m tests.experiments.methods [NAME ...]"""

import torch
from torch import nn

from tests.experiments.common import DATA, main, share, sources, trained, whole
from tests.experiments.judges import fitted, reads


def pinn():
    x, t = torch.cartesian_prod(*[torch.linspace(0, 1, 101)] * 2).T
    exact = (torch.pi * x).sin() * (-t).exp()
    error = trained("pinn", "pinn")["u"](x, t)[:, 0] - exact
    print(f"  relative error {error.norm() / exact.norm():.5f}, and at most {error.abs().max():.5f} at any point")


def counterfactual():
    settings = {"data": DATA / "tables/adult.csv.gz"}
    (train, test), run = (
        sources("counterfactual", "people", settings),
        trained("counterfactual", "counterfactual", settings),
    )
    people, incomes = whole(test)
    judge = nn.Sequential(nn.Linear(people.shape[1], 128), nn.GELU(), nn.Linear(128, 2))
    judge = fitted("adult", judge, lambda step: train.batch(("judge",), step, 128), 3000)
    before, person = reads(judge, people), run.program.boxes["people"].cod[0]
    old, new = people.split([part.size for part in person.parts], 1), run["put"](people, 1 - before)
    new = [
        nn.functional.one_hot(found.argmax(1), found.shape[1]).float() if found.shape[1] > 1 else found for found in new
    ]
    changed = [((a - b).abs().amax(1) > 0.25) & (a.any(1) | (a.shape[1] == 1)) for a, b in zip(old, new, strict=True)]
    flipped = reads(judge, torch.cat(new, 1)) != before
    print(
        f"  the judge reads {share(before == incomes.argmax(1))} of the "
        f"held-out rows, and the other income in {share(flipped)}"
    )
    print("  changed: " + ", ".join(f"{name} {share(rows)}" for name, rows in zip(person.fields, changed, strict=True)))


if __name__ == "__main__":
    main(pinn, counterfactual)
