"""What `translate` reads and writes: scans with their labels in, and a folder of valid DATA for each direction out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from monai.transforms import SaveImaged

from scanbridge.data.dataset import Case, Domain
from scanbridge.data.label_table import TABLE, read_kind, read_label_table, read_origins, write_label_table
from scanbridge.data.layouts import DataArgument, input_domains
from scanbridge.data.study import Item, Study, image_item
from scanbridge.errors import UserError
from scanbridge.files import PathLike
from scanbridge.io.formats import content_digest
from scanbridge.io.outputs import note_written, require_writable
from scanbridge.io.reading import Scan, read_label
from scanbridge.io.writing import output_path, write_like
from scanbridge.phantoms import is_phantom, mark_as_phantom
from scanbridge.planning.plan import Plan

IMAGE_FOLDERS = ("images", "imagesTr", "imagesTs")


def _item(case: Case, domain: Domain, name: str | None) -> Item:
    return image_item(case, name) | {
        "carried": case.label,
        "structures": domain.structures,
        "folder": domain.folder,
        "part": case.part,
    }


def items_to_translate(inputs: DataArgument, plan: Plan) -> list[Item]:
    """The scans in INPUT. A folder that is named like one of the model's domains is taken to hold that domain."""
    known = {domain.name for domain in plan.domains}
    items = []
    for domain in input_domains(inputs):
        name = domain.folder.parent.name if domain.folder.name in IMAGE_FOLDERS else domain.name
        items += [_item(case, domain, name if name in known else None) for case in domain.cases]
    return items


def training_items(study: Study) -> list[Item]:
    """The sources' training cases, without labels: `items_with_translations` pairs them with the originals'."""
    return [
        _item(Case(case.name, case.image), domain, domain.name)
        for domain in study.sources
        for case in study.training_cases(domain)
    ]


def stored_values(translation: np.ndarray, meta: Mapping[str, Any]) -> np.ndarray:
    """From 0 to 1 back to the input's own range and data type."""
    kind = np.dtype(meta["stored_as"])
    result = np.empty(translation.shape, kind)
    for index, bscan in enumerate(translation):  # one by one, to spare two more copies of the volume
        values = bscan * np.float32(meta["white"] - meta["black"]) + np.float32(meta["black"])
        result[index] = values if kind.kind == "f" else np.rint(values)
    return result


class SaveTranslationsd(SaveImaged):
    """Write each channel of `pred` to `output_dir/<source>_to_<target>/images/`, and the item's label to `labels/`.

    It is a `SaveImaged` so that MONAI Label drops it.
    """

    def __init__(self, plan: Plan, output_dir: PathLike) -> None:
        super().__init__(keys="pred")
        self.geometry, self.output_dir = plan.geometry, Path(output_dir)
        self.written: dict[str, Path] = {}

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        meta = data["image"].meta
        source, affine = Path(meta["filename_or_obj"]), np.asarray(meta["original_affine"])
        back = self.geometry.turn(affine, back=True)
        paths = []
        for target, translation in zip(data["targets"], data["pred"].numpy(), strict=True):
            folder = self.output_dir / re.sub(r'[\\/:*?"<>|]|^\.', "_", f"{data['domain']}_to_{target}")
            scan = Scan(nib.orientations.apply_orientation(stored_values(translation, meta), back), affine)
            files = [(scan, source, output_path(folder / "images", data["case"], source))]
            if carried := data.get("carried"):
                values = read_label(carried, scan).voxels
                label = Scan(values.astype(np.min_scalar_type(values.max())), affine)
                files.append((label, source, output_path(folder / "labels", data["case"], source)))
            self._prepare(folder, data, target, source, [path for _, _, path in files])
            for content, like, path in files:
                write_like(content, like, path)
                note_written(folder, path)
            paths.append(str(files[0][2]))
        return {**data, "saved_to": ", ".join(paths)}

    def _prepare(self, folder: Path, data: Mapping[str, Any], target: str, source: Path, paths: list[Path]) -> None:
        """Refuse to overwrite anything but an earlier command's results, and describe the folder."""
        first = self.written.setdefault(str(folder / data["case"]).casefold(), source)
        if first != source:
            raise UserError(f"{first} and {source} are both the case {data['case']!r}. Rename or remove one.")
        require_writable(folder, [*paths, folder / TABLE], [source])
        known, own = read_label_table(folder), data.get("structures", ())
        same_labels = not (known and own) or [(s.name, s.values[0]) for s in known] == [
            (s.name, s.values[0]) for s in own
        ]
        if not same_labels or read_kind(folder)["translated"] not in (None, (data["domain"], target)):
            raise UserError(f"{folder}: holds translations of other data, with other labels. Choose another --out.")
        about = {"modality": {"0": "OCT"}, "translated_from": data["domain"], "translated_to": target}
        origin = {"part": data.get("part", "train"), "original": content_digest(source)}
        write_label_table(folder, own or known, **about, origins=read_origins(folder) | {data["case"]: origin})
        note_written(folder, folder / TABLE)
        if "folder" in data and is_phantom(data["folder"]):
            mark_as_phantom(folder)
