import colorsys
import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from lossloom.compiler.graph.diagram import Diagram
from lossloom.runtime import LossloomError
from lossloom.runtime.data import mnist
from lossloom.runtime.data.streams import Split
from lossloom.runtime.train.model import Model

DIGITS = 'type D = image[1, 28, 28] type L = class[10] source digits : (D, L) = mnist("mnist"%s) '
SPRITES = """type P = image[3, 32, 32] type S = class[ellipse, rectangle, triangle] type C = class[%s]
source scenes : (P, S, C) = sprites() """


@pytest.fixture
def source(program):
    def source(text, name, split=Split.TRAIN):
        model = Model(checked := program(text), 0, torch.device("cpu"))
        model.make(Diagram.of(checked.boxes[name]).mentions)
        return model.data[split].source(checked.boxes[name])

    return source


def numbers(batch):
    return (255 * batch[0][:, 0, 0, 0]).round().int().tolist()


def test_an_epoch_visits_each_training_row_once_in_a_fresh_order(source, mnist_folder):
    train, held_out = (source(DIGITS % "", "digits", split) for split in Split)
    first, second = (
        [row for step in steps for row in numbers(train.batch(("a",), step, 40))] for steps in (range(5), range(5, 10))
    )
    assert sorted(first) == sorted(second) == list(range(200))
    assert first != second
    assert numbers(train.batch(("a",), 2, 40)) == first[80:120] != numbers(train.batch(("b",), 2, 40))
    assert sorted(numbers(held_out.batch((), 0, 50))) == list(range(200, 250))


@pytest.mark.parametrize(
    "saved",
    [
        lambda name, content: (name, content),
        lambda name, content: (name + ".gz", content),
        lambda name, content: ("MNIST/raw/" + name.upper() + ".GZ", gzip.compress(content)),
        lambda name, content: (name + "/" + name.replace("-idx", ".idx"), content),
    ],
)
def test_idx_files_read_the_same_however_they_were_saved(source, tmp_path, idx_files, saved):
    for name, content in map(saved, idx_files, idx_files.values()):
        (path := tmp_path / "mnist" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    pictures, labels = source(DIGITS % "", "digits").batch((), 0, 200)
    assert torch.equal(pictures[:, 0, :, 5].argmax(1), 2 * labels + 4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "is damaged"),
        (lambda path: path.write_bytes(gzip.decompress(path.read_bytes())[:-1]), "cut short"),
        (lambda path: path.write_text("<html>not found, sorry</html>"), "not an IDX file"),
        (lambda path: path.unlink(), "there is no train-images"),
    ],
)
def test_a_bad_idx_file_is_named(source, mnist_folder, damage, message):
    damage(mnist_folder / "train-images-idx3-ubyte.gz")
    with pytest.raises(LossloomError, match=rf"task\.diag:1:.*{message}"):
        source(DIGITS % "", "digits")


@pytest.fixture
def mirror(tmp_path, mnist_folder, idx_files, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        mnist, "CHECKSUMS", {name: hashlib.sha256(data).hexdigest() for name, data in idx_files.items()}
    )
    served = mnist_folder.rename(tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield served, f', url = "http://127.0.0.1:{server.server_port}"'
        server.shutdown()


def test_an_empty_folder_is_filled_by_a_download(source, mirror, tmp_path, idx_files):
    (tmp_path / "mnist").mkdir()
    assert source(DIGITS % mirror[1], "digits").size == 200
    assert {path.name: path.read_bytes() for path in (tmp_path / "mnist").iterdir()} == idx_files


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda path: path.write_bytes(gzip.compress(b"x")), "checksum"), (lambda path: path.unlink(), "404")],
)
def test_a_bad_download_leaves_nothing_behind(source, mirror, tmp_path, damage, message):
    damage(mirror[0] / "train-labels-idx1-ubyte.gz")
    with pytest.raises(LossloomError, match=message):
        source(DIGITS % mirror[1], "digits")
    assert not (tmp_path / "mnist").exists()


@pytest.mark.parametrize("colours", [("red", "green", "blue"), ("blue", "red", "green")])
def test_sprites_have_the_colour_and_the_shape_of_their_labels(source, colours):
    pictures, shapes, labels = source(SPRITES % ", ".join(colours), "scenes").batch((), 0, 600)
    paints = pictures.amax((2, 3))
    for paint, label in zip(paints.tolist(), labels, strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*paint)
        assert abs((255 * hue - {"red": 0, "green": 85, "blue": 170}[colours[label]] + 20) % 255 - 20) <= 8.1
        assert min(saturation, value) >= 0.25
    cover = pictures.amax(1) / paints.amax(1)[:, None, None]
    whole = (cover[:, [0, -1]].sum((1, 2)) + cover[:, :, [0, -1]].sum((1, 2))) == 0
    filled = cover.sum((1, 2)) / (cover.sum(1).amax(1) * cover.sum(2).amax(1))
    assert [filled[whole & (shapes == shape)].mean().item() for shape in range(3)] == pytest.approx(
        [0.785, 1, 0.5], abs=0.09
    )


def test_a_generated_row_does_not_depend_on_the_batch_size(source):
    noise = source("source n : (real[700], real) = normal(mean = 2, std = 3)", "n")
    whole = noise.batch(("k",), 0, 4000)[0]
    assert torch.equal(noise.batch(("k",), 1, 1000)[0], whole[1000:2000])
    assert (whole.mean().item(), whole.std().item()) == pytest.approx((2, 3), abs=0.01)


def test_uniform_covers_each_kind_of_wire(source):
    labels, bits, reals = source("source u : (class[3], bit, real[2]) = uniform(low = -1)", "u").batch((), 0, 3000)
    assert (labels.bincount().tolist(), bits.bincount().tolist()) == (
        pytest.approx([1000] * 3, abs=90),
        pytest.approx([1500] * 2, abs=90),
    )
    assert (reals.min().item(), reals.max().item()) == pytest.approx((-1, 1), abs=0.01)


def test_where_on_a_finite_source_is_finite_and_fills_its_batches(source, mnist_folder):
    threes = source(DIGITS % "" + "source threes { draw x, y from digits where y ~ L(3) return x }", "threes")
    assert threes.size == 20
    assert sorted(numbers(threes.batch((), 0, 40))) == sorted([*range(3, 200, 10)] * 2)


def test_where_on_generated_rows_meets_every_condition(source):
    text = (
        SPRITES % "red, green, blue"
        + "source some { draw x, s, c from scenes where s ~ S.triangle where c ~ 2 return x, s, c }"
    )
    pictures, shapes, colours = (some := source(text, "some")).batch((), 3, 100)
    assert (
        shapes.argmax(1).tolist() == colours.argmax(1).tolist() == pictures.sum((2, 3)).argmax(1).tolist() == [2] * 100
    )
    assert torch.equal(some.batch((), 3, 10)[0], pictures[:10])


@pytest.mark.parametrize("origin", ["digits ; discard @ id", "any"])
def test_where_with_no_matching_row_is_an_error(source, mnist_folder, origin):
    text = (
        DIGITS % ""
        + f"source any : L = uniform() source none {{ draw y from {origin} where y ~ 1 where y ~ 2 return y }}"
    )
    with pytest.raises(LossloomError, match=r"no train.* row.* meets the `where` of `none`"):
        source(text, "none").batch((), 0, 4)


def test_a_learner_after_a_where_is_still_trained(objective):
    made = objective(
        DIGITS % ""
        + """learner enc : D -> real source codes { draw x, y from digits where y ~ 3 return enc(x) }
        task T { law A on codes: id ~ 0 }"""
    )
    made({"codes": [torch.rand(2, 1, 28, 28)]}).total.backward()
    assert all(weight.grad is not None for weight in made.learners["enc"].parameters())


PYTHON = """
import numpy as np, torch
columns = torch.arange(50.0), torch.arange(50) % 2
def arrays(count): return np.arange(float(count)), np.arange(count) % 2
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 50
    def __getitem__(self, index): return float(index), index % 2
def sampler(rows, shift): return torch.rand(rows) + np.random.rand() + shift, torch.zeros(rows).long()
"""


@pytest.mark.parametrize("call", ['"data.py:columns"', '"data.py:arrays", count = 50', '"data.py:Rows"'])
def test_python_data_has_a_held_out_split_of_its_own(source, write, call):
    write(PYTHON, "data.py")
    train, held_out = (source(f"source s : (real, class[2]) = python({call})", "s", split) for split in Split)
    (x, y), (unseen, _) = train.batch((), 0, 45), held_out.batch((), 0, 5)
    assert sorted([*x.tolist(), *unseen.tolist()]) == list(range(50))
    assert torch.equal(x.long() % 2, y)


def test_a_python_sampler_is_a_function_of_its_key(source, write):
    write(PYTHON, "data.py")
    one, other = (source('source s : (real, class[2]) = python("data.py:sampler", shift = 5)', "s") for _ in "ab")
    before = torch.get_rng_state()
    assert torch.equal(one.batch(("k",), 9, 64)[0], other.batch(("k",), 9, 64)[0])
    assert (one.batch(("k",), 9, 64)[0] != one.batch(("j",), 9, 64)[0]).all()
    assert one.batch((), 0, 64)[0].min() >= 5
    assert torch.equal(before, torch.get_rng_state())
