"""Users' modules that a run must train, save and open like any other."""

import json

import pytest
import torch

from lossloom.runtime import load_run

NETS = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Views(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.weight, self.mirror = nn.Parameter(torch.randn(4, 8)[:, :4]), nn.Parameter(self.weight.detach().t())
        self.register_buffer("first", torch.randn(10, 4)[:1])
        self.register_buffer("graph", torch.eye(4).to_sparse())
        self.twin = self.bias
    def forward(self, x): return super().forward(x) @ self.graph.to_dense() + 0.1 * (x @ self.mirror + self.first)

class Noted(nn.Linear):
    def __init__(self, note=0): super().__init__(4, 4); self.calls, self.note = 0, note
    def forward(self, x): self.calls += self.training; return super().forward(x) + 1 / (1 + self.calls)
    def get_extra_state(self): return {"calls": self.calls, "note": object() if self.note else None}
    def set_extra_state(self, state): self.calls = state["calls"]

class Merging(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.extra = nn.Parameter(torch.zeros(4, 4), False), nn.Parameter(torch.zeros(4, 4))
        self.merged = False
    def train(self, mode=True):
        if mode == self.merged:
            self.base.data += self.extra.data * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)
    def forward(self, x): return x @ (self.base if self.merged else self.base + self.extra)

class Checkpointed(nn.Linear):
    def __init__(self): super().__init__(4, 4)
    def forward(self, x):
        y = super().forward(x)
        return checkpoint(torch.neg, y, use_reentrant=True) if self.training else -y

class Centred(nn.Linear):
    def __init__(self): super().__init__(4, 4); self.register_buffer("rows", torch.zeros(2))
    def forward(self, x):
        if not self.rows[0]: self.rows.copy_(torch.tensor([len(x), self.training]))
        return super().forward(x)

class Overwriting(nn.Linear):
    def __init__(self): super().__init__(4, 4)
    def forward(self, x): return super().forward(x).sigmoid().mul_(2)

def lazy(): return nn.Sequential(nn.LazyLinear(4))
made = Merging()
def rare(): return torch.randn(100, 4), (torch.arange(100) == 1).long()
def bright(): return 255 * torch.rand(10, 1, 2, 2)
"""


@pytest.fixture
def train(cli, write):
    def train(maker, more="", status=0):
        write(NETS, "nets.py")
        path = write(f"""type X = real[4] source s : X = normal() learner training : X -> X = python({maker})
            task T {{ law Same on s: training ~ id }}
        train main = T with steps = 150, optimizer = adam(lr = 0.05) {more}""")
        return cli("train", path, "--out", "run", status=status)

    return train


@pytest.mark.parametrize("name", ["Views", "Noted", "Merging", "Checkpointed", "lazy"])
def test_it_learns_and_opens_as_it_was_trained(train, tmp_path, name):
    train(f'"nets.py:{name}"')
    logged = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["laws"]["Same"]
    assert load_run("run").evaluate()["Same"]["loss"] == pytest.approx(logged, abs=1e-6)
    assert logged < 0.01


def test_the_first_batch_that_a_module_sees_is_the_first_training_step(train):
    train('"nets.py:Centred"')
    assert load_run("run").learners["training"].rows.tolist() == [64, 1]


def test_reset_restarts_a_module_that_was_made_once(train):
    train('"nets.py:made"', "train again = T with steps = 1, reset = [training], optimizer = sgd(lr = 0)")
    assert not load_run("run")["training"](torch.ones(1, 4)).any()


@pytest.mark.parametrize(
    ("maker", "message"),
    [('"nets.py:Noted", note = 1', "saving `training`"), ('"nets.py:Overwriting"', "backward pass of `Same`")],
)
def test_what_would_fail_later_is_refused_before_training(train, tmp_path, maker, message):
    assert message in train(maker, status=1).stderr
    assert not (tmp_path / "run").exists()


def test_a_where_with_no_held_out_row_still_trains(train):
    more = """source d : (X, bit) = python("nets.py:rare") source few { draw x, y from d where y ~ 1 return x }
        task U { law Same on few: training ~ id } train rare = U with steps = 2"""
    assert "no held-out figures" in train('"nets.py:lazy"', more).stderr
    assert load_run("run").stage.name == "rare"


def test_pictures_out_of_range_are_refused(train):
    more = """source p : image[1, 2, 2] = python("nets.py:bright") learner g : image[1, 2, 2] -> X
        task U { law Zero on p: g ~ 0 } train other = U"""
    assert "which holds 0 to 1" in train('"nets.py:lazy"', more, status=1).stderr
