"""MNIST, or any data set in its four IDX files."""

import gzip
import hashlib
import http.client
import math
import re
import struct
import sys
import tempfile
import urllib.request
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import listed, noting, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.runtime.data.splits import Context, Splits, split_table
from lossloom.runtime.data.streams import Table, chained

# SHA-256 of each file once unpacked, so that any mirror's compression will do.
CHECKSUMS = {
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
_MAX_BYTES = 2**31
_MAX_DOWNLOAD = 2**26
_READ_ERRORS = (OSError, EOFError, zlib.error)


def mnist(box: Box, spec: Spec, context: Context) -> Splits:
    folder: Path = spec.options["dir"]
    with noting(spec.span, "the data is named here"):
        if not folder.exists() or (folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir())):
            download(spec.options["url"], folder)
    train, held_out = (_split(box, spec, names, context.device) for names in (("train",), ("t10k", "test")))
    return split_table(chained(train, held_out), whole=True) if context.whole else Splits(train, held_out)


def _split(box: Box, spec: Spec, names: tuple[str, ...], device: torch.device) -> Table:
    folder: Path = spec.options["dir"]
    with noting(spec.span, "the data is named here"):
        paths = _find(folder, names, "images"), _find(folder, names, "labels")
        images, labels = _read(paths[0], axes=3), _read(paths[1], axes=1)
        if len(images) != len(labels):
            raise user_error(
                "bad-data", f"{paths[0]} has {len(images):,} images, but {paths[1].name} has {len(labels):,} labels"
            )
        picture = box.cod[0]
        height, width = images.shape[1:]
        if picture.shape not in ((1, height, width), (height, width), (height * width,)):
            message = f"the images in {folder} don't fit `{picture}`, of shape {list(picture.shape)}"
            raise user_error("bad-data", message, hint=f"give it the type `image[1, {height}, {width}]`")
        if box.cod[1:] and (most := int(labels.max())) >= box.cod[1].size:
            raise user_error(
                "bad-data", f"{paths[1]} has the label {most}, past `{box.cod[1]}`", hint=f"use `class[{most + 1}]`"
            )
    stored = Table.of((images.reshape(-1, *picture.shape).to(device), labels.long().to(device)))

    def take(indices: Tensor) -> tuple[Tensor, ...]:
        pixels, digits = stored.take(indices)
        return (pixels / 255, digits)[: len(box.cod)]

    return Table(len(images), take)


def _find(folder: Path, splits: tuple[str, ...], kind: str) -> Path:
    """The path of one IDX file.

    As other tools save it, it may be in a subfolder, or have a dot before `idx`, or a data set's name in front.
    """
    pattern = re.compile(rf"(\w[\w-]*[-_])?({'|'.join(splits)})[-_]{kind}[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
    for depth in ("*", "*/*", "*/*/*"):
        matches = sorted(path for path in folder.glob(depth) if pattern.fullmatch(path.name) and path.is_file())
        if len({str(path).removesuffix(".gz").replace(".idx", "-idx") for path in matches}) > 1:
            message = f"{folder} holds more than one data set: {listed(path.relative_to(folder) for path in matches)}"
            raise user_error("bad-data", message, hint="name a folder that holds only one")
        if matches:
            return matches[0]
    wanted = f"{splits[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
    hint = "name the folder of the four IDX files, or an empty one to download them into"
    raise user_error("missing-file", f"there is no {wanted} or {wanted}.gz in {folder}", hint=hint)


def _read(path: Path, axes: int) -> Tensor:
    hint = "replace the file, or name an empty folder to download MNIST into"
    try:
        with path.open("rb") as file:
            # Browsers unpack a download and keep its name, so the name doesn't say.
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            magic, *shape = struct.unpack(f">{1 + axes}I", stream.read(4 + 4 * axes))
            if magic != 0x800 + axes or not 0 < math.prod(shape) <= _MAX_BYTES:
                raise user_error(
                    "bad-data", f"{path} is not an IDX file of bytes with {axes} axes, up to 2 GiB", hint=hint
                )
            content = stream.read(math.prod(shape) + 1)
    except (*_READ_ERRORS, struct.error) as error:
        raise user_error("bad-data", f"{path} is damaged or can't be read: {error}", hint=hint) from None
    if len(content) != math.prod(shape):
        raise user_error("bad-data", f"{path} is not as long as its header says: it may be cut short", hint=hint)
    return torch.from_numpy(np.frombuffer(content, np.uint8).reshape(shape).copy())


def download(url: str, folder: Path) -> None:
    """Fetches all four files or none."""
    print(f"downloading MNIST from {url} to {folder}", file=sys.stderr)
    hint = f"put the four IDX files in {folder} yourself, or name the folder that has them"
    files = {}
    for name, checksum in CHECKSUMS.items():
        address = f"{url.rstrip('/')}/{name}.gz"
        try:
            with urllib.request.urlopen(address, timeout=30) as reply, gzip.GzipFile(fileobj=reply) as stream:
                files[name] = stream.read(_MAX_DOWNLOAD)
        except (*_READ_ERRORS, ValueError, http.client.HTTPException) as error:
            raise user_error(
                "download", f"{folder} has no MNIST files, and fetching {address} failed: {error}", hint=hint
            ) from None
        if hashlib.sha256(files[name]).hexdigest() != checksum:
            raise user_error("download", f"{address} doesn't match MNIST's checksum, so nothing was saved", hint=hint)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as partial:
        for name, content in files.items():
            Path(partial, name).write_bytes(content)
        for name in files:
            Path(partial, name).replace(folder / name)
