"""What a person needs in order to check a folder of masks: previews and uncertainty maps."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from scanbridge.common.files import PathLike
from scanbridge.data.items import Item
from scanbridge.data.mask_folder import MaskFolder
from scanbridge.io.formats import is_picture
from scanbridge.io.outputs import recorded, require_writable
from scanbridge.io.writing import write_like
from scanbridge.planning.signature import Signature
from scanbridge.report.colours import structure_colours
from scanbridge.report.previews import flags_of, mask_preview, save_preview
from scanbridge.report.views import views_of
from scanbridge.transforms.restore import mask_of


class ReviewFiles:
    """Writes `previews/` and `uncertainty/` beside the masks, each only if its argument is true."""

    def __init__(
        self,
        items: Sequence[Item],
        output_dir: PathLike,
        plan: Signature,
        previews: bool = True,
        uncertainty: bool = False,
    ) -> None:
        self.items, self.folder, self.plan = items, MaskFolder(Path(output_dir), plan.structures), plan
        self.previews, self.uncertainty = previews, uncertainty
        self.colours = structure_colours([label.name for label in plan.labels])

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)

    def _start(self) -> None:
        paths = [self.folder.preview_path(item["case"]) for item in self.items if self.previews]
        paths += [self.folder.uncertainty_path(item["case"], item["image"]) for item in self.items if self.uncertainty]
        require_writable(self.folder.path, paths, [item["image"] for item in self.items])

    def _add(self, engine: Engine) -> None:
        item = engine.state.output
        if not isinstance(item, dict):
            return
        case, source = item["case"], Path(item["image"].meta["filename_or_obj"])
        if self.previews:
            self._write_preview(item, source)
        if self.uncertainty:
            with recorded(self.folder.path, self.folder.uncertainty_path(case, source)) as scratch:
                write_like(item["prediction"].uncertainty(), source, scratch)

    def _write_preview(self, item: dict[str, Any], source: Path) -> None:
        prediction, scan = item["prediction"], item["scan"]
        grid, windows = prediction.grid, prediction.windows or [None] * len(scan.voxels)
        views = views_of(scan, {"mask": mask_of(item)}, grid.plane, grid.is_oct, windows, is_picture(source))
        domain = f" ({item['domain']})" * bool(item["domain"])
        heading = f"{item['case']}{domain}, estimated Dice {100 * item['confidence']:.0f}"
        preview = mask_preview(views, self.colours, self.plan.channels, heading, flags_of(item))
        with recorded(self.folder.path, self.folder.preview_path(item["case"])) as scratch:
            save_preview(preview, scratch)
