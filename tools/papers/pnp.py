"""PnP-AdaNet's Tables I to IV and Figs. 3 and 4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mmwhs_pnp.critics import PREDICTIONS
from papers import figures, published, release
from papers.bench import TRANSLATORS, Bench, Cell, labelled_hold_out
from papers.output import Row, about, over_seeds, write_grid, write_table
from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Domain
from scanbridge.data.layouts import find_domains
from scanbridge.metrics.tables import AS_SEGMENTED
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow

METHOD = (
    "Dice of each structure, and the mean Dice and ASD in voxels, of the masks as `segment` writes them. ± is the SD "
    "over seeds. ASD is n/a if any case misses a structure. We choose no crop, checkpoint or setting by a test label. "
    "The row without adaptation is the segmenter that the others go on from, and has half a cell's budget."
)


class Direction:
    """The cells of one direction. All use the dilated network unless their name says otherwise."""

    def __init__(self, source: Domain, target: Domain, bench: Bench, options: Mapping[str, Any]) -> None:
        self.source, self.target, self.bench, self.options = source, target, bench, options
        self.base = self.cell("none", "none", share=0.5)
        self.pnp = self.cell("pnp", "pnp", base=self.base)

    def cell(self, name: str, method: str, network: str = "dilated", command: str = "adapt", **more: Any) -> Cell:
        source, target = ([f"{domain.name}={_root(domain)}"] for domain in (self.source, self.target))
        name = f"{self.source.name}-to-{self.target.name} {name}"
        options: dict[str, Any] = {"network": network, **self.options}
        domains = (self.source, self.target) if command == "adapt" else (self.source,)
        options["test_cases"] = [case for domain in domains for case in labelled_hold_out(domain)] or None
        return Cell(name, command, method, source, target * (command == "adapt"), options=options, **more)

    def variant(self, name: str, **ids: Any) -> Cell:
        if all(self.usual[key] == value for key, value in ids.items()):
            return self.pnp
        return self.cell(name, "pnp", base=self.pnp, ids={f"adapt.{key}": value for key, value in ids.items()})

    @property
    def usual(self) -> Workflow:
        stage = stages_of("adapt", "pnp", self.bench.preset, 1)[-1]
        return Workflow(stage.bundle, stage.configs, self.bench.ids)

    def supervised(self) -> dict[str, Cell]:
        return {
            "Cascade": self.cell("supervised cascade", "cascade", "unet", "train"),
            "U-Net": self.cell("supervised unet", "supervised", "unet", "train"),
            "Dilated": self.cell("supervised dilated", "supervised", "dilated", "train"),
        }

    def ablations(self) -> dict[str, Cell]:
        taps = self.usual["taps"]
        dropped = {"RM4": ("rm4",), "RM6": ("rm6",), "Conv10": ("conv10",), "logits": PREDICTIONS}
        return (
            {"Feature critic alone": self.variant("ratio 0", mask_ratio=0)}
            | {f"Ratio {n / 10}": self.variant(f"ratio {n / 10}", mask_ratio=n / 10) for n in range(1, 8)}
            | {
                f"Without {name}": self.variant(f"without {name}", taps=[tap for tap in taps if tap not in gone])
                for name, gone in dropped.items()
            }
            | {f"Depth {d.upper()}": self.variant(f"depth {d}", depth=d) for d in ("rm4", "rm6", "rm7")}
        )

    def methods(self) -> dict[str, Cell]:
        aligning = {name: self.cell(name, name.lower(), base=self.base) for name in ("AdaBN", "DANN", "ADDA")}
        return (
            {"No adaptation": self.base}
            | aligning
            | {name: self.cell(method, method, base=self.base) for name, method in TRANSLATORS.items()}
            | {"Feature critic alone": self.variant("ratio 0", mask_ratio=0), "PnP-AdaNet": self.pnp}
            | {
                "Default (dilated)": self.cell("bridge", "bridge"),
                "Default (U-Net)": self.cell("default", "bridge", "unet"),
            }
        )


def _root(domain: Domain) -> Any:
    """MM-WHS's root holds both domains."""
    own = domain.folder / f"{domain.name}_train"
    return own if domain.layout == "MM-WHS" and own.is_dir() else domain.folder


def reproduce(bench: Bench, data: Sequence[str], tables: Sequence[int]) -> None:
    converted = release.convert(data, bench.out / "data", bench.preset)
    domains = find_domains(converted.folders if converted else data)
    if len(domains) != 2:
        raise UserError(f"PnP-AdaNet's tables need two labelled domains, not {len(domains)}. Give source and target.")
    domains = domains[::-1] if len(data) == 1 and domains[0].name == "ct" else domains  # the paper starts from MR
    is_mmwhs = bool(converted) or (domains[0].layout == "MM-WHS" and domains[0].name == "mr")
    options = {"plan": converted.plan} if converted else {}
    forward, back = (Direction(a, b, bench, options) for a, b in (domains, domains[::-1]))
    source, target = (domain.name for domain in domains)

    def on(name: str, cells: Mapping[str, Cell]) -> dict[str, tuple[Cell, str]]:
        return {row: (cell, name) for row, cell in cells.items()}

    references = {
        f"{row}, trained on {way.source.name}": (cell, way.source.name)
        for way in (forward, back)
        for row, cell in way.supervised().items()
    }
    adapted = {
        "No adaptation": forward.base,
        "PnP-AdaNet": forward.pnp,
        "Default (U-Net)": forward.methods()["Default (U-Net)"],
    }
    contents = {
        1: ("Supervised references, and adaptation", references | on(target, adapted)),
        2: (f"PnP-AdaNet's ablations, {source} → {target}", on(target, forward.ablations())),
        3: (f"Methods, {source} → {target}", on(target, forward.methods())),
        4: (f"Methods, {target} → {source}", on(source, back.methods())),
    }
    notes = [about(bench, domains), METHOD, *[release.NOTE] * bool(converted), *[published.PNP_NOTE] * is_mmwhs]
    for number in tables:
        title, rows = contents[number][0], bench.wanted(contents[number][1])
        bench.run(cell for cell, _ in rows.values())
        theirs = published.PNP[number] if is_mmwhs else {}
        lines = [_row(bench, name, *row) | theirs.get(name, {}) for name, row in rows.items()]
        write_table(bench.out / f"table-{number}", title, notes, lines)
        if number in (3, 4):
            way, cells = forward if number == 3 else back, {name: cell for name, (cell, _) in rows.items()}
            cells = {name: cell for name, cell in cells.items() if bench.metrics(cell)}
            write_grid(bench.out / f"table-{number}-masks.png", figures.masks(bench, way.target, cells))
            write_grid(bench.out / f"table-{number}-translations.png", figures.training_scans(bench, way.source, cells))


def _row(bench: Bench, name: str, cell: Cell, data: str) -> Row:
    row: Row = {"Method": name}
    if not (summaries := [metrics["summary"][data][AS_SEGMENTED] for metrics in bench.metrics(cell)]):
        return row | {"Not run": bench.not_run[cell.name]}
    for structure in summaries[0]["structures"]:
        row |= over_seeds(structure, [summary["structures"][structure]["dice"]["mean"] for summary in summaries])
    for heading, measure in (("Mean Dice", "dice"), ("ASD", "asd_voxels")):
        row |= over_seeds(heading, [summary["mean"][measure]["mean"] for summary in summaries])
    return row | {"Steps": bench.steps_taken(cell)}
