"""3D Slicer's `.seg.nrrd`, which names its own label values. They differ from one file to the next."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from scanbridge.common.errors import reading
from scanbridge.io.dicom.drawings import structure_names
from scanbridge.io.dicom.labels import dicom_label_at
from scanbridge.io.formats import SEGMENTS, suffix_of
from scanbridge.io.overlaps import merged
from scanbridge.io.scan import Content, Scan, from_itk
from scanbridge.io.volumes.itk_files import itk_header, read_itk
from scanbridge.io.volumes.itk_headers import in_millimetres


class Segment(NamedTuple):
    name: str
    layer: int
    value: int


def _segments(path: Path) -> dict[int, Segment]:
    """By the value that we read each as: its own, or its number where layers repeat values."""
    with reading(path, (RuntimeError, ValueError)):
        header = itk_header(path)
        fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
        segments = [
            # Before Slicer 4.11, each segment had a layer to itself.
            Segment(
                " ".join(fields[f"Segment{n}_Name"].split()),
                int(fields.get(f"Segment{n}_Layer", n)),
                int(fields.get(f"Segment{n}_LabelValue", 1)),
            )
            for n in itertools.takewhile(lambda n: f"Segment{n}_Name" in fields, itertools.count())
        ]
    layered = header.GetNumberOfComponents() > 1
    return {number if layered else segment.value: segment for number, segment in enumerate(segments, start=1)}


def segment_names(path: Path) -> dict[int, str]:
    """A label file's own names for its values. Only a `.seg.nrrd`, a SEG and an RTSTRUCT have any."""
    if file := dicom_label_at(path):
        return structure_names(file)
    return {value: segment.name for value, segment in _segments(path).items()} if suffix_of(path) == SEGMENTS else {}


def read_segments(path: Path, content: Content) -> Scan:
    image, segments = read_itk(path), _segments(path)
    if image.GetNumberOfComponentsPerPixel() == 1:
        return in_millimetres(from_itk(image, path), path)
    layers = [
        from_itk(sitk.VectorIndexSelectionCast(image, n), path) for n in range(image.GetNumberOfComponentsPerPixel())
    ]
    if not segments or any(not 0 <= segment.layer < len(layers) for segment in segments.values()):
        raise EOFError("its segments do not match its layers")
    masks = (layers[segment.layer].volume == segment.value for segment in segments.values())
    return in_millimetres(Scan.of_volume(merged(masks), layers[0].affine), path)


def uncropped(label: Scan, image: Scan) -> Scan:
    """Slicer may save only the box around the segments. Any other label comes back as it is."""
    to_image = np.linalg.inv(image.affine) @ label.affine
    start = to_image[:3, 3].round().astype(int)
    after = np.array(image.shape) - start - label.shape
    if not np.allclose(to_image, nib.affines.from_matvec(np.eye(3), start), atol=0.01) or min(*start, *after) < 0:
        return label
    return Scan.of_volume(np.pad(label.volume, np.column_stack([start, after])), image.affine)


def segment_fields(names: Sequence[str]) -> dict[str, str]:
    """The header fields that name the values 1, 2 and so on."""
    return {
        f"Segment{number}_{field}": str(value)
        for number, name in enumerate(names)
        for field, value in {"ID": name, "Name": name, "LabelValue": number + 1, "Layer": 0}.items()
    }
