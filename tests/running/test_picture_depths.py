"""Pictures of any mode and depth keep their contrast."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lossloom.runtime.data.images.pixel_ranges import learned_columns, ranges_in
from lossloom.runtime.data.images.pixels import read_picture, wire_pixels
from lossloom.runtime.data.images.source import images, picture_batches
from lossloom.runtime.data.splits import SPLIT_RULE, Context

RAMP = np.tile(np.arange(8), (8, 1))


@pytest.fixture
def read(program):
    """The first rows of the training pictures and of a held-out one, which `apply` must read in the same way."""

    def read(train, held_out=None, suffix="tif", rule=SPLIT_RULE):
        for split, pictures in (("train", train), ("test", [train[0] if held_out is None else held_out])):
            Path("data", split).mkdir(parents=True)
            for at, samples in enumerate(pictures):
                Image.fromarray(samples).save(f"data/{split}/{at:02}.{suffix}")
        box = program('source s : image[1, 8, 8] = images("data")').boxes["s"]
        splits = images(box, box.spec, context := Context(torch.device("cpu"), {}, rule=rule))
        rows = torch.cat([table.take(torch.arange(len(table)))[0] for table in (splits.train, splits.held_out)])
        rows = rows / 255 if rows.dtype == torch.uint8 else rows
        for path in ("data/test", f"data/test/00.{suffix}"):
            ((applied, _),) = picture_batches(Path(path), box.cod[0], 4, context.schemas["s"][0])
            assert torch.equal(applied, rows[-1:])
        return rows[:, 0, 0].numpy()

    return read


@pytest.mark.parametrize(
    ("samples", "black", "white"),
    [
        ((RAMP * 9000).astype("uint16"), 0, 65535),
        ((RAMP * 500).astype(">u2"), 0, 4095),
        ((RAMP * 17).astype("uint16"), 0, 127),
        ((RAMP * 10 + 29000).astype("uint16"), 29000, 29070),
        ((RAMP * 36).astype("int32"), 0, 255),
        ((RAMP * 400 - 1000).astype("int32"), -1000, 1800),
        ((RAMP / 8).astype("float32"), 0, 1),
        ((RAMP * 0.143).astype("float32"), 0, 1.001),
        ((RAMP * 1e-6).astype("float32"), 0, 7e-6),
        ((RAMP - 9).astype("float32"), -9, -2),
    ],
)
def test_a_ramp_fills_its_range(read, samples, black, white):
    np.testing.assert_allclose(read([samples])[0], (samples[0] - black) / (white - black), atol=1e-6)


def test_pictures_keep_their_brightness_and_all_their_bits(read):
    dark, light, unseen = (samples.astype("uint16") for samples in (RAMP, RAMP + 3000, RAMP * 9000))
    wanted = np.stack([dark[0], light[0], unseen[0].clip(0, 4095)]) / 4095
    np.testing.assert_allclose(read([dark, light], unseen, "png"), wanted, atol=1e-6)


@pytest.mark.parametrize(("stray", "wanted"), [(np.nan, 0), (-np.inf, 0), (np.inf, 1), (-9999, 0), (1e9, 1)])
def test_a_stray_value_costs_no_contrast(read, stray, wanted):
    ramp = (RAMP / 7).astype("float32")
    marked = ramp.copy()
    marked[0, 3] = stray
    np.testing.assert_allclose(read([marked] + [ramp] * 10)[0], np.where(RAMP[0] == 3, wanted, ramp[0]), atol=1e-6)


def test_a_data_set_may_mix_depths(read):
    rows = read([(RAMP * 36).astype("uint8"), (RAMP * 36 * 257).astype("uint16"), (RAMP * 36 / 255).astype("float32")])
    np.testing.assert_allclose(rows, RAMP[:4] * 36 / 255, atol=1e-6)


def test_a_run_of_format_1_reads_pictures_in_8_bits(read):
    np.testing.assert_allclose(read([(RAMP * 500).astype("uint16")], rule=1)[0] * 255, (RAMP[0] * 500 / 257).round())


@given(st.lists(st.lists(st.floats(width=32), min_size=1, max_size=4), min_size=1, max_size=4))
def test_any_values_are_scaled_into_the_unit_range_in_order(pictures):
    arrays = [np.array(values, "float32").reshape(1, -1, 1) for values in pictures]
    values = np.sort([value for values in pictures for value in values if not np.isnan(value)] + [-np.inf, np.inf])
    scaled = ranges_in(learned_columns(arrays))["float"].scaled(values)
    assert (scaled[0], scaled[-1]) == (0, 1)
    assert (np.diff(scaled) >= 0).all()


def png_16(samples):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = samples.astype(">u2").view("uint8").reshape(height, -1)
    # Each row is stored as its difference from the one above.
    lines = b"".join(b"\2" + line.tobytes() for line in np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1])))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def tiff_16(samples, order, is_compressed):
    height, width, channels = samples.shape
    content = samples.astype(f"{order}u2").tobytes()
    content = zlib.compress(content) if is_compressed else content
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 8 + 2 + 9 * 12 + 4}
    tags |= {277: channels, 278: height, 279: len(content)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + content


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_16_bit_colour_keeps_its_low_byte(channels):
    samples = np.random.default_rng(0).integers(0, 65536, (3, 5, channels))
    files = [png_16(samples)]
    if channels == 3:
        files += [tiff_16(samples, order, is_compressed) for order in "<>" for is_compressed in (False, True)]
    for content in files:
        (path := Path("picture")).write_bytes(content)
        assert np.array_equal(read_picture(path, path), samples[..., [0, 0, 0, 1]] if channels == 2 else samples)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pictures_from_python_stack_whatever_their_modes(channels):
    grey = Image.fromarray((RAMP // 4 * 255).astype("uint8"))
    pictures = [grey.convert(mode) for mode in ("1", "L", "P", "PA", "LA", "RGB", "RGBA", "CMYK", "I", "F")]
    pictures += [grey.convert("RGB").convert(mode) for mode in ("HSV", "YCbCr", "LAB")]
    pictures += [grey.convert("LA").convert("La"), Image.fromarray((RAMP // 4 * 65535).astype("uint16"))]
    pictures += [Image.fromarray((RAMP // 4 * span + black).astype("float32")) for black, span in ((0, 1.001), (-1, 2))]
    ink = Image.new("LA", (8, 8))
    ink.putalpha(Image.eval(grey, lambda shade: 255 - shade))
    batch = torch.stack([wire_pixels(picture, (channels, 4, 4)) for picture in pictures + [ink] * (channels < 4)])
    torch.testing.assert_close(batch[:, :3], torch.tensor([0.0, 0, 1, 1]).expand_as(batch[:, :3]), atol=0.01, rtol=0)
    assert (batch[:, 3:] == 1).all()


def test_one_picture_is_read_with_a_note_of_its_resizing(program, capsys):
    Image.new("RGB", (20, 10), "white").save("one.jpg")
    wire = program("source s : image[1, 8, 8]").boxes["s"].cod[0]
    ((pixels, names),) = picture_batches(Path("one.jpg"), wire, 4)
    assert (pixels.shape, pixels.min(), names) == ((1, 1, 8, 8), 1, [])
    assert capsys.readouterr().err == "resized one.jpg from 20x10 to 8x8\n"


def test_a_data_set_from_python_settles_a_range_that_apply_uses(cli, write):
    write(
        "import numpy as np\nfrom PIL import Image\n"
        "data = [(Image.fromarray(np.full((2, 2), 150 * at, 'uint16')),) for at in range(21)]",
        "d.py",
    )
    path = write("""type P = image[1, 2, 2] source d : P = python("d.py:data") learner f : P -> P = linear()
        def same(x : P) = x  task T { law Copy on d: f ~ id } train main = T with steps = 1""")
    cli("train", path, "--out", "run")
    Image.fromarray(np.full((2, 2), 2048, "uint16")).save("new.png")
    cli("apply", "run", "same", "new.png", "-o", "same.npy")
    np.testing.assert_allclose(np.load("same.npy"), 2048 / 4095, atol=1e-6)
    cli("apply", "run", "d", "--rows", 8, "-o", "rows.npy")
    assert set((np.load("rows.npy") * 4095).round().ravel()) <= set(range(0, 3001, 150))
