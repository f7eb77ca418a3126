"""What a person needs in order to check a folder of masks: a ranked list, previews and uncertainty maps."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events

from scanbridge.data.study import Item
from scanbridge.errors import UserError
from scanbridge.files import PathLike, check_format, digest, read_json, write_csv, write_json
from scanbridge.io.formats import content_digest, is_picture
from scanbridge.io.outputs import recorded, remove_outdated, require_writable
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.transforms.restore import in_percent, on_input_grid

FORMAT_VERSION = 1
REVIEW = "review.json"


class ReviewFiles:
    """Beside the masks: `review.csv` and `.json`, least confident case first, `previews/`, and `uncertainty/`.

    Cases that an earlier command segmented into the same folder stay in the list.

    Args:
        previews, uncertainty: whether to write those.
    """

    def __init__(
        self, items: Sequence[Item], output_dir: PathLike, plan: Plan, previews: bool = True, uncertainty: bool = False
    ) -> None:
        self.items, self.folder, self.plan = items, Path(output_dir), plan
        self.previews, self.uncertainty = previews, uncertainty
        self.tables = [self.folder / REVIEW, self.folder / "review.csv"]
        self.cases: dict[str, dict[str, Any]] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)

    def _preview_path(self, case: str) -> Path:
        return self.folder / "previews" / f"{case}.png"

    def _map_path(self, case: str, image: Path) -> Path:
        return output_path(self.folder / "uncertainty", case, image)

    def _start(self) -> None:
        paths = [self._preview_path(item["case"]) for item in self.items if self.previews]
        paths += [self._map_path(item["case"], item["image"]) for item in self.items if self.uncertainty]
        require_writable(self.folder, [*self.tables, *paths], [item["image"] for item in self.items])
        self.cases = {case["case"]: case for case in read_review(self.folder)}
        for item in self.items:
            earlier, mask = self.cases.get(item["case"], {}), output_path(self.folder, item["case"], item["image"])
            if "scan" in earlier and mask.exists() and not {*earlier["scan"]} & {*_identity(item["image"])}:
                raise UserError(
                    f"{mask}: is the mask of another scan with the name of {item['image']}. "
                    "Rename the scan, or choose another --out."
                )

    def _add(self, engine: Engine) -> None:
        item = engine.state.output
        if not isinstance(item, dict):
            return
        case, source = item["case"], Path(item["image"].meta["filename_or_obj"])
        mask = Scan(item["pred"].as_tensor()[0].numpy(), item["pred"].affine.numpy())
        volumes = volumes_of(mask, self.plan)
        self.cases[case] = {key: item[key] for key in ("case", "domain", "confidence", "unfamiliar")} | {"ml": volumes}
        self.cases[case]["scan"] = _identity(source)
        if self.previews:
            self._write_preview(case, source, item["scan"], mask, item["domain"])
        else:
            remove_outdated(self.folder, self._preview_path(case))
        if self.uncertainty:
            voxels = on_input_grid(item["uncertainty"], item["image"].meta, self.plan.geometry, in_percent)
            with recorded(self.folder, self._map_path(case, source)) as scratch:
                write_like(Scan(voxels, mask.affine), source, scratch)
        else:
            remove_outdated(self.folder, self._map_path(case, source))
        self._write_tables()  # after each case, so that an interrupted command leaves a list that fits its masks

    def _write_preview(self, case: str, source: Path, scan: Scan, mask: Scan, domain: str) -> None:
        geometry = self.plan.geometry
        image, channels = (pictures.in_slices(each, geometry) for each in (scan, mask))
        to_scale = geometry.plane != "bscan" or is_picture(source)
        with recorded(self.folder, self._preview_path(case)) as scratch:
            pictures.preview(image, self.plan.domain(domain), channels.voxels, to_scale).save(scratch)

    def _write_tables(self) -> None:
        cases = sorted(self.cases.values(), key=lambda case: case["confidence"])
        with recorded(self.folder, self.tables[0]) as scratch:
            write_json(scratch, {"format_version": FORMAT_VERSION, "cases": cases})
        rows = [
            {key: value for key, value in case.items() if key not in ("ml", "scan")}
            | {f"{label.name} (ml)": case["ml"].get(label.name) for label in self.plan.labels}
            for case in cases
        ]
        with recorded(self.folder, self.tables[1]) as scratch:
            write_csv(scratch, rows)


def _identity(scan: Path) -> list[str]:
    """Hashes of its place and of its content. A scan that was moved, or exported again, keeps one of them."""
    return [digest(str(scan.resolve())), content_digest(scan)]


def volumes_of(mask: Scan, plan: Plan) -> dict[str, float | None]:
    """Each structure's millilitres in a mask of channel indices. Pictures have none."""
    voxel, has_size = abs(np.linalg.det(mask.affine[:3, :3])) / 1000, plan.geometry.unit == "mm"
    return {
        label.name: float(f"{voxel * np.count_nonzero(mask.voxels == channel):.5g}") if has_size else None
        for channel, label in enumerate(plan.labels, start=1)
    }


def read_review(folder: Path) -> list[dict[str, Any]]:
    """A mask folder's cases, least confident first."""
    if not (folder / REVIEW).is_file():
        return []
    content = read_json(folder / REVIEW)
    check_format(folder / REVIEW, content, FORMAT_VERSION)
    return list(content["cases"])
