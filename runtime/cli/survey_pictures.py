"""Looks at a folder of pictures, and describes it in `.diag` declarations."""

from collections import Counter
from pathlib import Path

import numpy as np

from lossloom.compiler.diagnostics import fault, unknown
from lossloom.runtime.cli.survey import TAKEN, Survey, quoted, type_name
from lossloom.runtime.data.schema import label_key
from lossloom.runtime.files.albums import Album

_PICTURES_SEEN = 40


def survey_pictures(path: Path, attribute: str | None, needs_attribute: bool) -> Survey:
    album = Album(path)
    seen = [album.picture(name, 3) for name in album.train[:: max(1, len(album.train) // _PICTURES_SEEN)]]
    is_grey = all(np.ptp(np.asarray(picture.resize((16, 16))), axis=2).max() < 4 for picture in seen)
    width, height = Counter(picture.size for picture in seen).most_common(1)[0][0]
    scale = min(1, 64 / max(width, height))
    shape = f"image[{1 if is_grey else 3}, {max(1, round(height * scale))}, {max(1, round(width * scale))}]"
    survey = Survey(
        "Picture", len(album.train), [f"type Picture = {shape}  # Each picture is cropped and resized to this."]
    )
    source = "source data : Picture = images(path)"
    if needs_attribute and attribute and album.listing("list_attr_celeba"):
        if label_key(attribute) not in map(label_key, known := album.attributes()[0]):
            raise unknown("attribute", attribute, known)
        survey.attribute, survey.labels = type_name(attribute, set(TAKEN)), ["no", "yes"]
        source = f"source data : (Picture, {survey.attribute}) = images(path, attributes = [{quoted(attribute)}])"
    elif needs_attribute:
        survey.labels = sorted({label_key(name): name for name in map(album.folder_of, album.train) if name}.values())
        if len(survey.labels) < 2:
            raise fault(
                "bad-data",
                f"{path} has no labels",
                hint="put each class in a folder of its own, or use `--pattern autoencoder`",
            )
        survey.attribute = type_name(attribute or "label", set(TAKEN))
        source = f"source data : (Picture, {survey.attribute}) = images(path)"
    labels = [f"type {survey.attribute} = class[{', '.join(map(quoted, survey.labels))}]"] * needs_attribute
    survey.declarations += [*labels, f"\n{source}"]
    return survey
