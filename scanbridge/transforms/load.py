from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.data.labels.files import read_label_files
from scanbridge.io.channels import ONE_CHANNEL
from scanbridge.io.reading import read_image
from scanbridge.io.scan import IN_MEMORY, Scan
from scanbridge.planning.signature import Signature


class LoadScand(Transform):
    """Read `image`, a path, a `Scan` or a list with one for each channel, and on request `label`.

    The label comes as class indices on the image's grid, with -1 for a voxel to ignore.
    An item's `images` stand for its `image`, as in `Item`.
    MONAI's `LoadImaged` would need ITK for half of our formats, and keeps header fields that name the patient.
    An item's `labelling` maps its label values. Without one the label is taken to hold class indices already.

    Args:
        keep: also leave the image under `scan`, as it was read, for pictures of the result.
        plan: says which channels to take. Without one it is the only channel, or a colour picture's grey.
    """

    def __init__(self, with_label: bool = False, keep: bool = False, plan: Signature | None = None) -> None:
        self.with_label, self.keep = with_label, keep
        self.choice = plan.channel_choice if plan else ONE_CHANNEL

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        d = dict(data)
        given = d.get("images") or (d["image"] if isinstance(d["image"], list | tuple) else [d["image"]])
        sources = [each if isinstance(each, Scan) else Path(each) for each in given]
        image = read_image(sources, d.get("channel_names", ()), self.choice)
        if self.with_label and d.get("label"):
            path = Path(d["label"]) if isinstance(d["label"], str) else d["label"]
            if "labelling" in d:
                classes = d["labelling"].read(path, image).voxels
            else:
                classes = read_label_files(path, image).voxels.astype(np.uint8)
            d["label"] = as_tensor(Scan(classes, image.affine), path)
        d["image"] = as_tensor(image, IN_MEMORY if isinstance(given[0], Scan) else given[0])
        return d | {"scan": image} if self.keep else d


def as_tensor(scan: Scan, path: object) -> MetaTensor:
    """It shares the scan's memory."""
    meta = {"original_affine": scan.affine, "spatial_shape": np.array(scan.shape), "filename_or_obj": str(path)}
    meta |= {"stored_as": (scan.stored_as or scan.voxels.dtype).name, "is_picture": scan.is_picture}
    meta |= {"warning": scan.warning or "", "modality": scan.modality or "", "has_size": scan.has_size}
    meta["other_affines"] = np.reshape(scan.other_affines, (-1, 4, 4))
    voxels = scan.voxels if min(scan.voxels.strides) >= 0 else scan.voxels.copy()
    return MetaTensor(torch.from_numpy(voxels), affine=torch.from_numpy(scan.affine.copy()), meta=meta)
