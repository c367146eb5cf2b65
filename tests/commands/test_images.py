"""Folders of pictures."""

import shutil

import pytest
import torch
from PIL import Image

from lossloom.compiler import load_program
from lossloom.runtime import LossloomError
from lossloom.runtime.data.streams import Split
from lossloom.runtime.train.model import Model

COLOURS = {"Red": (255, 0, 0), "blue": (0, 0, 255)}


@pytest.fixture
def image_folder(tmp_path):
    for split, count in (("train", 6), ("Test", 2)):
        for name, colour in COLOURS.items():
            (folder := tmp_path / "album" / split / name).mkdir(parents=True)
            (folder / "Thumbs.db").write_text("stray")
            (folder / "._0.png").write_text("stray")
            for at in range(count):
                mode, suffix = [("RGB", "png"), ("RGBA", "PNG"), ("P", "gif"), ("CMYK", "jpg")][at % 4]
                Image.new("RGB", (8 + 5 * at, 12), colour).convert(mode).save(folder / f"{at}.{suffix}")
    return tmp_path / "album"


@pytest.fixture
def opened(write):
    def opened(arguments, label="class[red, blue]"):
        model = Model(
            program := load_program(write(f"source s : (image[3, 8, 8], {label}) = images({arguments})")),
            0,
            torch.device("cpu"),
        )
        return [model.data[split].source(program.boxes["s"]) for split in Split]

    return opened


@pytest.mark.parametrize("name", ["album", "album.zip", "lazy"])
def test_class_folders_in_any_mode_and_size(image_folder, opened, monkeypatch, name):
    shutil.make_archive("album", "zip", ".", "album")
    if name == "lazy":
        monkeypatch.setattr("lossloom.runtime.data.images.source.MAX_KEPT_BYTES", 0)
    train, held_out = opened('"album"' if name == "lazy" else f'"{name}"')
    assert (train.size, held_out.size) == (12, 4)
    for step in range(3):
        pixels, labels = train.batch(("key",), step, 6)
        torch.testing.assert_close(
            pixels.float().mean((2, 3)), torch.tensor(list(COLOURS.values())).float()[labels], atol=3, rtol=0
        )


def test_a_picture_is_turned_upright(image_folder, opened):
    picture, exif = Image.new("RGB", (8, 8)), Image.Exif()
    picture.paste((255, 255, 255), (0, 0, 4, 8))
    exif[0x0112] = 6
    picture.save(image_folder / "Test/blue/0.png", exif=exif)
    pixels = opened('"album"')[1].take(torch.tensor([2]))[0]
    assert pixels[0, 0, :, 0].tolist() == [255] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train/Red/bad.jpg", "bad.jpg can't be read as a picture"),
        ("train/0.png", "is in no class folder"),
        ("train/green/0.png", "`green`, which is no label"),
    ],
)
def test_what_is_wrong_is_named(image_folder, opened, name, message):
    (image_folder / name).parent.mkdir(exist_ok=True)
    (image_folder / name).write_bytes((image_folder / "train/Red/0.png").read_bytes()[: 30 if "bad" in name else None])
    with pytest.raises(LossloomError, match=message):
        opened('"album"')


@pytest.mark.parametrize(
    ("name", "header", "gap"), [("txt", "20\nYoung Smiling \n", "  "), ("csv", "image_id,Young,Smiling\n", ",")]
)
def test_celebas_attribute_list(opened, write, tmp_path, name, header, gap):
    write(
        header + "".join(f"{at:06}.jpg{gap}1{gap}{at % 2 * 2 - 1}\n" for at in range(20)),
        f"faces/list_attr_celeba.{name}",
    )
    (tmp_path / "faces/img").mkdir()
    for at in range(20):
        Image.new("L", (9, 11), 255 * (at % 2)).save(f"faces/img/{at:06}.jpg")
    pixels, smiles = opened('"faces", attributes = "smiling"', "bit")[0].take(torch.arange(18))
    assert torch.equal(pixels[:, 0, 0, 0] > 128, smiles.bool())


@pytest.mark.parametrize("pattern", ["classification", "manipulation", "autoencoder"])
def test_three_commands_from_a_folder_to_a_report(cli, image_folder, tmp_path, pattern):
    cli("init", "album", "--pattern", pattern)
    cli("train", "album.diag", "--out", "run", "--steps", 20 if pattern == "classification" else 2)
    cli("report", "run")
    if pattern == "classification":
        cli("apply", "run", "predict", "album/Test", "-o", "labels.csv")
        assert (tmp_path / "labels.csv").read_text().split() == [
            "file,label",
            "Red/0.png,Red",
            "Red/1.PNG,Red",
            "blue/0.png,blue",
            "blue/1.PNG,blue",
        ]
    elif pattern == "manipulation":
        cli("apply", "run", "put", "album/Test", "red", "-o", "edited")
        assert len(list(tmp_path.glob("edited/*/*.png"))) == 4
        assert "never overwritten" in cli("apply", "run", "put", "album/Test", "red", "-o", "edited", status=1).stderr
