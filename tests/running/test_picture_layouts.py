"""The splits and classes of folders and zip files of pictures."""

import io
import zipfile
from pathlib import Path

import pytest
import torch
from PIL import Image

from lossloom.runtime import LossloomError
from lossloom.runtime.data.images.source import images
from lossloom.runtime.data.splits import SPLIT_RULE, Context
from lossloom.runtime.data.streams import Split


def png(shade):
    Image.new("L", (2, 2), shade).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def opened(program):
    def opened(label="class[cat, dog]", arguments='"data"', schemas=None, whole=False, rule=SPLIT_RULE):
        wires = f"(image[1, 2, 2], {label})" if label else "image[1, 2, 2]"
        box = program(f"source s : {wires} = images({arguments})").boxes["s"]
        return images(box, box.spec, Context(torch.device("cpu"), {} if schemas is None else schemas, whole, rule))

    return opened


def save(places):
    """Five pictures for each place, which is a folder or has a * for their number. Their shade is its position."""
    for shade, place in enumerate(places.split()):
        for number in range(5):
            path = Path(
                "data",
                place.replace("*", str(number)) if "*" in place else f"{place}/{number}",
            ).as_posix()
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(f"{path}.png").write_bytes(png(shade))


def contents(table):
    """The label of each place that has pictures in it."""
    pixels, *labels = table.take(torch.arange(len(table)))
    return dict(zip(pixels[:, 0, 0, 0].tolist(), labels[0].tolist() if labels else [None] * len(table), strict=True))


@pytest.mark.parametrize(
    "places",
    [
        "train/cat train/dog val/cat val/dog test/cat test/dog",
        "Training/Cat Training/Dog Testing/cat Testing/dog",
        "pets/training_set/cat pets/training_set/dog pets/test_set/cat pets/test_set/dog pets/single_prediction",
        "seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat seg_test/seg_test/dog seg_pred/seg_pred",
        "cat/train dog/train cat/valid dog/valid cat/test dog/test",
        "train/cat/images train/dog/images test/cat/images test/dog/images val/images",
        "train/cat train/dog test/cat test/dog train_old/cat train_old/dog figures/loss",
        "pets/train/cat pets/train/dog pets/test/cat pets/test/dog figures cover*",
        "train/cat train/dog test/cat test/dog data/train/cat data/test/cat",
        "cat dog test/cat test/dog",
        "photos/cat photos/dog validation/cat validation/dog",
        "train/cat.* train/dog.* val/cat.* val/dog.* test1/*",
        "cat/train_* dog/train_* cat/test_* dog/test_*",
    ],
)
@pytest.mark.parametrize("is_zip", [False, True])
def test_the_usual_layouts(opened, places, is_zip):
    save(places)
    if is_zip:
        files = {f"./{path.as_posix()}": path.read_bytes() for path in Path("data").rglob("*.png")}
        Path("data.zip").write_bytes(zipped(files))
    splits = opened("class[2]", '"data.zip"' if is_zip else '"data"')
    assert (len(splits.train), contents(splits.train)) == (10, {0: 0, 1: 1})
    assert (len(splits.held_out), contents(splits.held_out)) == (10, {2: 0, 3: 1})


@pytest.mark.parametrize("test", ["test", "test/unknown", "test/test", "Test/img_*"])
def test_an_unlabelled_test_set_is_skipped(opened, capsys, test):
    save(f"train/cat train/dog {test}")
    splits = opened()
    assert (len(splits.train), len(splits.held_out)) == (9, 1)
    assert contents(splits.train) == {0: 0, 1: 1}
    assert "est` has no labels, and is skipped" in capsys.readouterr().err
    assert contents(opened(None).held_out) == {2: None}


@pytest.mark.parametrize(
    "places",
    [
        "bus train",
        "bus car train",
        "exam quiz test",
        "bullet_train freight_train",
        "bus test_tube train",
        "bus car lorry test train",
        "bus/red car/small train/steam",
        "bus.* train.*",
    ],
)
def test_a_class_may_be_called_train_or_test(opened, places):
    save(places)
    count = len(places.split())
    splits = opened(f"class[{count}]")
    assert len(splits.train) + len(splits.held_out) == 5 * count
    assert contents(splits.train) == {at: at for at in range(count)}


@pytest.mark.parametrize(
    "places", ["train/bus train/train test/bus test/train", "bus/train train/train bus/test train/test"]
)
def test_a_class_called_train_within_splits(opened, places):
    save(places)
    splits = opened("class[bus, train]")
    assert (contents(splits.train), contents(splits.held_out)) == ({0: 0, 1: 1}, {2: 0, 3: 1})
    assert contents(opened("class[bus, train]", whole=True).held_out) == {0: 0, 1: 1, 2: 0, 3: 1}


def test_declared_labels_settle_a_doubt(opened, capsys):
    save("bus test train")
    assert contents(opened("class[bus, test, train]").train) == {0: 0, 1: 1, 2: 2}
    assert "among the classes: `test`, `train`" in capsys.readouterr().err


def test_a_test_folder_that_is_no_declared_label_is_a_split(opened):
    save("cat dog test")
    assert contents(opened().train) == {0: 0, 1: 1}


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ("bus test train", "`test`, `train` could be splits, or classes like `bus`"),
        ("train_a/cat train_b/cat test/cat", "more than one set to train on: `train_a`, `train_b`"),
        ("val/cat val/dog test/cat", "nothing to train on"),
        ("v1/train/cat v1/train/dog v1/test/cat v2/train/cat v2/train/dog v2/test/cat", "splits inside `v1`, `v2`"),
        ("cat/train cat/test dog", "splits inside `cat`"),
        ("train/cat train/dog test/bird", "`bird`, which is no label"),
        ("train/cat train/dog test/cat test/*", "is in no class folder"),
        ("IMG_* DSC_*", "no class folders"),
    ],
)
def test_what_is_doubtful_or_would_fail_later_is_refused(opened, places, message):
    save(places)
    with pytest.raises(LossloomError, match=message):
        opened("class[3]")


def test_a_damaged_held_out_picture_is_found_even_in_a_large_set(opened, monkeypatch):
    monkeypatch.setattr("lossloom.runtime.data.images.source.MAX_KEPT_PICTURES", 1)
    save("train/cat train/dog test/cat")
    Path("data/test/cat/3.png").write_bytes(png(0)[:40])
    with pytest.raises(LossloomError, match=r"3\.png can't be read"):
        opened()


def test_zip_files_inside_a_zip_file(opened):
    train = zipped(
        {f"train\\{name}.{at}.png": png(shade) for shade, name in enumerate(("cat", "dog")) for at in range(5)}
    )
    Path("data.zip").write_bytes(zipped({"train.zip": train, "test1.zip": zipped({"test1/1.png": png(2)})}))
    splits = opened(arguments='"data.zip"')
    assert contents(splits.train) == {0: 0, 1: 1}
    assert len(splits.train) + len(splits.held_out) == 10


def test_neither_a_spare_zip_file_nor_a_link_to_a_parent_repeats_pictures(opened):
    save("cat dog")
    Path("data/pets.zip").write_bytes(zipped({"cat/1.png": png(9)}))
    Path("data/cat/up").symlink_to("..")
    assert len(opened().train) == 9


@pytest.mark.parametrize("path", ["CelebA", "CelebA/Img", "CelebA/Img/faces.zip"])
@pytest.mark.parametrize(("parts", "held_out"), [("000112", {3: 1, 4: 0}), ("000222", {3: 1, 4: 0, 5: 1})])
def test_celeba_as_it_is_downloaded(opened, write, path, parts, held_out):
    write(
        "6\nSmiling\n" + "".join(f"{at}.jpg {at % 2 * 2 - 1}\n" for at in range(6)), "CelebA/Anno/list_attr_celeba.txt"
    )
    write("".join(f"{at}.jpg {part}\n" for at, part in enumerate(parts)), "CelebA/Eval/list_eval_partition.txt")
    write("", "CelebA/Img/faces.zip").write_bytes(zipped({f"faces/{at}.png": png(at) for at in range(6)}))
    splits = opened("bit", f'"{path}", attributes = ["Smiling"]')
    assert (contents(splits.train), contents(splits.held_out)) == ({0: 0, 1: 1, 2: 0}, held_out)


def test_all_of_other_data_is_scored_by_the_stored_labels(opened):
    save("train/cat train/dog val/dog test")
    opened("class[2]", schemas=(schemas := {}))
    for path, wanted in (("", {0: 0, 1: 1, 2: 1}), ("val", {2: 1}), ("val/dog", {2: 1}), ("val/dog/0.png", {2: 1})):
        assert contents(opened("class[2]", f'"data/{path}"', schemas, whole=True).held_out) == wanted
    save("val/bird")
    with pytest.raises(LossloomError, match="`bird`, which is no label"):
        opened("class[2]", schemas=schemas, whole=True)


def test_copies_of_a_picture_have_one_key(opened):
    save("train/cat train/dog test/dog")
    Path("data/test/dog/0.png").write_bytes(png(1))
    train, held_out = (opened().row_keys(split)["picture"].tolist() for split in Split)
    assert [key in train for key in held_out] == [True, False, False, False, False]


def test_a_run_of_format_1_keeps_the_split_that_it_was_trained_on(opened):
    save("bus car train")
    splits = opened(None, rule=1)
    assert (len(splits.train), contents(splits.train), contents(splits.held_out)) == (4, {2: None}, {2: None})


def test_init_says_what_it_found(cli):
    save("training_set/cats training_set/dogs test_set/cats")
    said = cli("init", "data").stderr
    assert "training on 10 pictures of `training_set`, and holding out 5 of `test_set`" in said
    assert "the classes are `cats`, `dogs`" in said
