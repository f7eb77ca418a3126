"""PnP-AdaNet's Tables I to IV and Figs. 3 and 4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from papers import published, release
from papers.bench import Bench, Cell, labelled_hold_out
from papers.output import Row, about, over_seeds, write_grid, write_table
from scanbridge.data.dataset import Domain
from scanbridge.data.layouts import find_domains
from scanbridge.data.structures import label_fields, to_channels
from scanbridge.errors import UserError
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path
from scanbridge.metrics.tables import AS_SEGMENTED
from scanbridge.planning.plan import Plan
from scanbridge.report import pictures
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow

TRANSLATORS = {"CycleGAN": "cyclegan", "StarGAN v2": "stargan2", "AdaIN": "adain", "StyleBank": "stylebank"}
TRANSLATORS |= {"Histogram matching": "histogram", "MDT-Net": "mdt"}
PREDICTIONS = ("logits", "softmax", "argmax")
PICTURED = ("No adaptation", "DANN", "ADDA", "CycleGAN", "PnP-AdaNet", "Default (U-Net)")
METHOD = (
    "Dice of each structure, and the mean Dice and ASD in voxels, of the masks as `segment` writes them. ± is the SD "
    "over seeds. ASD is n/a if any case misses a structure. No crop, checkpoint or setting is chosen by a test label."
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
        return self.cell(name, "pnp", base=self.base, ids={f"adapt.{key}": value for key, value in ids.items()})

    @property
    def usual(self) -> Workflow:
        stage = stages_of("adapt", "pnp", self.bench.preset, 1)[-1]
        return Workflow(stage.bundle, stage.configs, self.bench.ids)

    def supervised(self) -> dict[str, Cell]:
        return {
            "Cascade": self.cell("cascade", "cascade", "unet", "train", share=0.5),
            "U-Net": self.cell("unet", "none", "unet", share=0.5),
            "Dilated": self.base,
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
            write_grid(bench.out / f"table-{number}-masks.png", _masks(bench, way.target, cells))
            write_grid(bench.out / f"table-{number}-translations.png", _translations(bench, way.source, cells))


def _row(bench: Bench, name: str, cell: Cell, data: str) -> Row:
    row: Row = {"Method": name}
    if not (summaries := [metrics["summary"][data][AS_SEGMENTED] for metrics in bench.metrics(cell)]):
        return row | {"Not run": bench.not_run[cell.name]}
    for structure in summaries[0]["structures"]:
        row |= over_seeds(structure, [summary["structures"][structure]["dice"]["mean"] for summary in summaries])
    for heading, measure in (("Mean Dice", "dice"), ("ASD", "asd_voxels")):
        row |= over_seeds(heading, [summary["mean"][measure]["mean"] for summary in summaries])
    return row


def _masks(bench: Bench, target: Domain, cells: Mapping[str, Cell]) -> dict[str, dict[str, Any]]:
    """Three test cases, with their labels and the first seed's masks."""
    shown = {name: cell for name, cell in cells.items() if name in PICTURED}
    if not shown:
        return {}
    first = next(iter(shown.values()))
    plan = Plan.of_bundle(bench.folder(first) / "run/bundle")
    scored = {row["case"] for row in bench.metrics(first)[0]["cases"] if row["data"] == target.name}
    own_values = {"channels": {int(value): n for n, value in enumerate(plan.label_values)}, "declared": True}
    rows = {}
    for case in [case for case in target.cases if case.name in scored][:3]:
        image = read_image(case.image)
        files = {"Labels": (case.label, label_fields(target, plan.structures))}
        for name, cell in shown.items():
            files[name] = output_path(bench.folder(cell) / "masks" / target.name, case.name, case.image), own_values
        masks: dict[str, Any] = {"Scan": None}
        for name, (path, fields) in files.items():
            assert path is not None
            voxels = to_channels(read_label(path, image).voxels, path=path, **fields)
            masks[name] = pictures.in_slices(Scan(voxels, image.affine), plan.geometry).voxels
        sliced, index = pictures.in_slices(image, plan.geometry), pictures.fullest_slice(masks["Labels"])
        rows[case.name] = {
            n: pictures.overlay(sliced, plan.domain(target.name), index, m, True) for n, m in masks.items()
        }
    return rows


def _translations(bench: Bench, source: Domain, cells: Mapping[str, Cell]) -> dict[str, dict[str, Any]]:
    """Three of the source's training cases, as each translator gave them to the segmenter."""
    runs = {name: bench.folder(cell) / "run" for name, cell in cells.items() if name in TRANSLATORS}
    rows: dict[str, dict[str, Any]] = {}
    for name, run in runs.items():
        plan, (translated,) = Plan.of_bundle(run / "bundle"), find_domains(list(run.glob("stages/translate/data/*/")))
        for case in translated.cases[:3]:
            original = next(each for each in source.cases if each.name == case.name)
            for title, path, domain in (("Scan", original.image, plan.domains[0]), (name, case.image, plan.domains[1])):
                image = pictures.in_slices(read_image(path), plan.geometry)
                picture = pictures.overlay(image, domain, len(image.voxels) // 2, None, True)
                rows.setdefault(case.name, {})[title] = np.asarray(picture)
    return rows
