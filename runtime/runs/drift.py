"""Notices when a run no longer gives the held-out figures that it gave at the end of training."""

import sys

from lossloom.runtime.runs.folder import RunFolder
from lossloom.runtime.train.evaluate import Figures

# Well above what another device or an unseeded augmentation changes.
_RELATIVE, _ABSOLUTE = 0.5, 1e-4


def note_drift(folder: RunFolder, stage: str, figures: Figures) -> None:
    """Warns of each law whose loss is far from the logged one.

    Only laws that are measured on as many rows as before are compared.
    """
    records = [record for record in folder.records() if record["stage"] == stage]
    if not records or records[-1]["split"] != "held_out":
        return
    losses, rows = records[-1]["laws"], records[-1].get("rows", {})
    for law, now in figures.items():
        then = losses.get(law)
        if then is None or rows.get(law) != now["rows"]:
            continue
        if abs(now["loss"] - then) > _RELATIVE * abs(then) + _ABSOLUTE:
            print(
                f"`{law}` was {then:.4g} at the end of training, and is {now['loss']:.4g} now. Something that the run "
                "doesn't keep has changed: a tensor outside a module's `state_dict`, or a file that your code reads",
                file=sys.stderr,
            )
