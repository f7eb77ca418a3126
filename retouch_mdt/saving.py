"""What `translate` reads and writes: scans with their labels in, and a folder of valid DATA for each direction out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired

import nibabel as nib
import numpy as np
from monai.transforms import SaveImaged
from PIL import Image

from retouch_mdt.transforms import RestoreTranslationsd
from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, file_name
from scanbridge.data.dataset import Case, Domain, Part, Structure
from scanbridge.data.discovery.channel_files import IMAGE_FOLDERS
from scanbridge.data.items import Item, image_item
from scanbridge.data.labels.files import Label, own_names, read_label_files
from scanbridge.data.labels.ignoring import without_ignore
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import table_of
from scanbridge.data.labels.table import TABLE, read_kind, read_label_table, read_origins, write_label_table
from scanbridge.data.layouts import DataArgument, input_domains
from scanbridge.data.study import Study
from scanbridge.io.formats import content_digest, is_picture
from scanbridge.io.outputs import in_turn, recorded, require_writable
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like
from scanbridge.phantoms import is_phantom, mark_as_phantom
from scanbridge.planning.contract import turn_into
from scanbridge.planning.plan import Plan
from scanbridge.report.previews import save_preview, translation_preview
from scanbridge.report.views import views_of


class TranslationItem(Item):
    """A scan to translate.

    Attributes:
        carried: the label that goes along with it, and `structures` the table of that label.
        neighbours: the scans that were given from its folder, which help to recognise an unclear one.
        trained_on: whether the translator learned from it, so that it needs no check.
    """

    carried: Label | None
    structures: tuple[Structure, ...]
    folder: Path
    part: Part
    neighbours: NotRequired[list[Path]]
    trained_on: NotRequired[bool]


def _item(case: Case, domain: Domain, name: str | None, table: tuple[Structure, ...] = ()) -> TranslationItem:
    return {
        **image_item(case, name),
        "carried": case.label,
        "structures": table if case.label else domain.structures,
        "folder": domain.folder,
        "part": case.part,
    }


def items_to_translate(inputs: DataArgument, plan: Plan) -> list[TranslationItem]:
    """The scans in INPUT. A folder that is named like one of the model's domains is taken to hold that domain."""
    known = {domain.name for domain in plan.domains}
    items = []
    for domain in input_domains(inputs, plan.channel_choice.most_files):
        name = domain.folder.parent.name if domain.folder.name in IMAGE_FOLDERS else domain.name
        table = table_of(domain)
        items += [_item(case, domain, name if name in known else None, table) for case in domain.cases]
    folders: dict[Path, list[Path]] = {}
    for item in items:
        item["neighbours"] = folders.setdefault(item["folder"], [])
        item["neighbours"].append(item["image"])
    return items


def training_items(study: Study) -> list[TranslationItem]:
    """The sources' training cases, without labels: `items_with_translations` pairs them with the originals'."""
    return [
        {**_item(replace(case, label=None), domain, domain.name), "trained_on": True}
        for domain in study.sources
        for case in study.training_cases(domain)
    ]


class SaveTranslationsd(SaveImaged):
    """Write the `translations` to `output_dir/<source>_to_<target>/images/`, and the item's label to `labels/`.

    It is a `SaveImaged` so that MONAI Label drops it.

    Args:
        previews: also write a picture of each scan before and after, to `previews/`.
    """

    def __init__(self, plan: Plan, output_dir: PathLike, previews: bool = False) -> None:
        super().__init__(keys="pred")
        self.restore, self.output_dir = RestoreTranslationsd(plan), Path(output_dir)
        self.plan, self.previews = plan, previews
        self.written: dict[str, Path] = {}

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        data = data if "translations" in data else self.restore(data)  # stored bundles of 0.1.0 list the saver alone
        source, paths = Path(data["image"].meta["filename_or_obj"]), []
        for target, scan in data["translations"].items():
            folder = self.output_dir / file_name(f"{data['domain']}_to_{target}")
            files = [(scan, source, output_path(folder / "images", data["case"], source))]
            if carried := data.get("carried"):
                stored, table = read_label_files(carried, scan), data["structures"]
                # The new table has one value for each structure, and the file may number them in its own way.
                if own_names(carried) or (
                    without_ignore(table) and (stored.layers or any(s.values[1:] for s in table))
                ):
                    stored = LabelMap.of(stored, carried, table).as_values(table)
                values = stored.voxels
                label = Scan(values.astype(np.min_scalar_type(values.max())), scan.affine)
                files.append((label, source, output_path(folder / "labels", data["case"], source)))
            preview = folder / "previews" / f"{data['case']}.png"
            require_writable(preview.parent, [preview] * self.previews, [source])
            with in_turn(folder):
                self._prepare(folder, data, target, source, [path for _, _, path in files])
            for content, like, path in files:
                with recorded(folder, path) as scratch:
                    write_like(content, like, scratch)
            if self.previews:
                # With a ledger of their own, the previews are never taken for scans when the folder is DATA.
                with recorded(preview.parent, preview) as scratch:
                    save_preview(self._preview(data, target, is_picture(source)), scratch)
            paths.append(str(files[0][2]))
        return {**data, "saved_to": ", ".join(paths)}

    def _preview(self, data: Mapping[str, Any], target: str, of_picture: bool) -> Image.Image:
        image, translation = data["image"], data["translations"][target]
        back = turn_into(self.plan.geometry.plane, translation.affine, back=True)
        original = Scan.of_volume(nib.orientations.apply_orientation(image.numpy()[0], back), translation.affine)
        scale = self.restore.scale(target, image.meta)
        before = views_of(original, {}, self.plan.geometry.plane, self.plan.oct, [(0, 1)], of_picture)
        after = views_of(
            translation,
            {},
            self.plan.geometry.plane,
            self.plan.oct,
            [(float(scale["black"]), float(scale["white"]))],
            of_picture,
        )
        return translation_preview(before, after, data["case"], (data["domain"], target))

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
        about = {"translated_from": data["domain"], "translated_to": target}
        about |= {"modality": {"0": "OCT"}} if self.plan.oct else {}
        origin = {"part": data.get("part", "train"), "original": content_digest(*data.get("images", [source]))}
        origins = read_origins(folder)
        if paths[0].exists() and origins.get(data["case"], origin)["original"] != origin["original"]:
            raise UserError(f"{paths[0]}: is made from another scan than {source}. Remove it, or choose another --out.")
        origins[data["case"]] = origin
        with recorded(folder, folder / TABLE) as scratch:
            write_label_table(scratch.parent, own or known, **about, origins=origins)
        if "folder" in data and is_phantom(data["folder"]):
            mark_as_phantom(folder)
