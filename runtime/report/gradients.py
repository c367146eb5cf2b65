"""How much of each learner's gradient comes from each law."""

from collections import defaultdict

from lossloom.runtime.data.streams import Split
from lossloom.runtime.execute.machine import Feed
from lossloom.runtime.store.run import Run
from lossloom.runtime.train.balance import separate_machine, squared_gradients

BATCHES = 4
_KEY = ("gradients",)


def gradient_shares(run: Run) -> dict[str, dict[str, float]]:
    """By law and learner: the norm of that law's weighted gradient, over the sum of all the laws' norms."""
    stage, planner = run.stage, run.model.planner
    learners = {name: list(run.learners[name].parameters()) for name in run.learners}
    draws = separate_machine(stage, planner, Feed({}, _KEY)).draws
    scales = {f"scale {law}": scale for law, scale in run.saved.scales.items()}
    norms: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for number in range(BATCHES):
        batch = run.model.data[Split.TRAIN].batch(draws, _KEY, number, stage.batch // stage.accumulate)
        feed = Feed(batch, (*_KEY, number), run.saved.steps - 1, stage.batch // stage.accumulate, scales=scales)
        for law, squares in squared_gradients(stage, planner, feed).items():
            for name, weights in learners.items():
                if own := [squares[weight] for weight in weights if weight in squares]:
                    norms[law][name] += sum(own) ** 0.5
    totals = {name: sum(law.get(name, 0.0) for law in norms.values()) for name in learners}
    return {
        law: {name: norm / (totals[name] or 1) for name, norm in norms[law].items()}
        for law in stage.task.laws
        if law in norms
    }
