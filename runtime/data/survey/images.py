"""Looks at a folder of pictures, and describes it in `.diag` declarations."""

from collections import Counter
from pathlib import Path, PurePosixPath

import click

from lossloom.compiler.diagnostics import listed, unknown, user_error
from lossloom.runtime.data.images import celeba
from lossloom.runtime.data.images.folders import ImageFolder
from lossloom.runtime.data.images.labels import Labels, class_numbers
from lossloom.runtime.data.images.layouts import find_layout
from lossloom.runtime.data.images.pixel_ranges import learned_columns, ranges_in
from lossloom.runtime.data.images.pixels import as_fractions, pixels_of, read_picture, size_of
from lossloom.runtime.data.images.source import chosen_splits
from lossloom.runtime.data.survey.declarations import TAKEN, Survey, quoted, type_name
from lossloom.runtime.types.schema import label_key

_PICTURES_SEEN = 40
_LONGEST_SIDE = 64
# Compression leaves this much colour in a grey picture.
_FAINT_COLOUR = 3.5 / 255


def survey_pictures(path: Path, attribute: str | None, needs_attribute: bool) -> Survey:
    image_folder = ImageFolder(path)
    layout = find_layout(image_folder)
    is_listed = needs_attribute and attribute and celeba.listing(image_folder, celeba.ATTRIBUTE_LIST)
    has_classes = needs_attribute and not is_listed
    labels = sorted({label_key(name): name for name in layout.train.classes.values() if name}.values())
    if has_classes and len(labels) < 2:
        hint = "put each class in a folder of its own, or use `--pattern autoencoder`"
        raise user_error("bad-data", f"{path} has no labels", hint=hint)
    subsets = chosen_splits(image_folder, layout, lambda subset: subset.is_labelled or not has_classes)

    pictures = list(layout.train.classes)
    shape = _image_type(image_folder, pictures[:: max(1, len(pictures) // _PICTURES_SEEN)])
    survey = Survey(
        "Picture", len(pictures), [f"type Picture = {shape}  # Each picture is cropped and resized to this."]
    )
    click.echo(f"the pictures are read as {shape}", err=True)
    if not needs_attribute:
        survey.declarations.append("\nsource data : Picture = images(path)")
        return survey

    options = ""
    if attribute and is_listed:
        known = celeba.attributes(image_folder)[0]
        if label_key(attribute) not in map(label_key, known):
            raise unknown("attribute", attribute, known)
        labels, options = ["no", "yes"], f", attributes = [{quoted(attribute)}]"
    else:
        for subset in subsets:
            class_numbers(image_folder, subset, Labels(labels))  # A stray picture is named now, and not at training.
        click.echo(f"the classes are {listed(labels)}", err=True)
    survey.attribute, survey.labels = type_name(attribute or "label", set(TAKEN)), labels
    survey.declarations += [
        f"type {survey.attribute} = class[{', '.join(map(quoted, labels))}]",
        f"\nsource data : (Picture, {survey.attribute}) = images(path{options})",
    ]
    return survey


def _image_type(image_folder: ImageFolder, names: list[PurePosixPath]) -> str:
    """The image type for these pictures: their commonest size, scaled down, and grey if they all are."""
    sizes: Counter[tuple[int, ...]] = Counter()
    channels = 1
    for name in names:
        picture = read_picture(image_folder.file(name), image_folder.where(name))
        sizes[size_of(picture)] += 1
        small = as_fractions(pixels_of(picture, (3, 16, 16), ranges_in(learned_columns([picture]))))
        if (small.amax(0) - small.amin(0)).max() > _FAINT_COLOUR:
            channels = 3
    height, width = sizes.most_common(1)[0][0]
    scale = min(1, _LONGEST_SIDE / max(width, height))
    return f"image[{channels}, {max(1, round(height * scale))}, {max(1, round(width * scale))}]"
