"""One domain of a segmenter as a Model Zoo bundle that runs with MONAI alone."""

from __future__ import annotations

import ast
import inspect
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from monai.utils import instantiate
from torch import nn

from scanbridge import portable
from scanbridge.common.errors import UserError
from scanbridge.common.files import write_json, write_text
from scanbridge.installed import installed_bundle
from scanbridge.networks import load_model, save_weights
from scanbridge.networks.routes import routed
from scanbridge.planning.catalogue import built_in_networks
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.portable.inferer import Cascade
from scanbridge.report.templating import render
from scanbridge.sharing.bundle_writer import keep_licence
from scanbridge.sharing.metadata import INERT, METADATA, description_and_scores, metadata_of
from scanbridge.sharing.standalone_config import Config, inference_config, part
from scanbridge.sharing.terms import CARD, LICENSE, licence_text, section_of, terms_of
from scanbridge.sharing.training_record import read_stages

SCRIPTS = Path("scripts")
# What the config names in `scripts/`, besides its network.
ALWAYS_COPIED = ("inferer", "reading", "transforms")
PACKAGES = ("fire", "nibabel", "pillow", "pytorch-ignite", "scikit-image", "scipy")
NO_TERMS = "The model's card states no terms for its training data. They may still restrict the weights."


def write_standalone(bundle: Path, folder: Path, name: str | None) -> Path:
    """Fill an empty folder with the domain of this name."""
    plan = Plan.of_bundle(bundle)
    entry, domains = _entry(plan), _served(plan, name)
    network, network_def = _network(load_model(bundle), plan, domains[0], entry["target"])
    save_weights(network, folder)
    write_json(folder / "configs/inference.json", inference_config(plan, domains[0], network_def))
    shutil.copyfile(installed_bundle(plan.bundle) / "configs/logging.conf", folder / "configs/logging.conf")

    write_text(
        folder / SCRIPTS / "__init__.py", '"""What MONAI has no part for. These files come from scanbridge."""\n'
    )
    own = [Path(portable.__file__).with_name(f"{module}.py") for module in ALWAYS_COPIED]
    for file in (*own, Path(inspect.getfile(_maker(entry["target"])))):
        _copy_module(file, folder / SCRIPTS)
    _write_texts(bundle, folder, plan, domains, [*PACKAGES, *entry["packages"]])
    return folder


def _entry(plan: Plan) -> dict[str, Any]:
    """That of `networks.json`, which names the same network without routes, and the packages that it needs."""
    if not plan.geometry.slab:
        raise UserError("--format standalone cannot hold a 3D network. Export it as a folder.")
    entry = built_in_networks().get(plan.network.name, {}).get("standalone")
    if entry is None:
        kind = "a translator" if plan.is_translator else f"the network {plan.network.name!r}, which is not built in"
        raise UserError(f"--format standalone cannot hold {kind}. Export it as a folder, or with --format onnx.")
    return entry  # type: ignore[no-any-return]


def _served(plan: Plan, name: str | None) -> list[DomainPlan]:
    """The chosen domain, and after it any other that the model treats in just the same way."""
    first, *others = [plan.domain(name)] if name is not None else plan.answering()

    def is_alike(domain: DomainPlan) -> bool:
        return (domain.route, domain.scaling) == (first.route, first.scaling)

    if not all(map(is_alike, others)):
        names = ", ".join(domain.name for domain in plan.domains)
        raise UserError(f"A standalone bundle is for one domain, and these differ: {names}. Choose one with --domain.")
    return [first, *(domain for domain in plan.domains if domain is not first and is_alike(domain))]


def _maker(target: str) -> Any:
    return instantiate(target, "callable")


def _network(whole: nn.Module, plan: Plan, domain: DomainPlan, target: str) -> tuple[nn.Module, Config]:
    """The domain's route as an ordinary network, and the config that builds one like it."""
    make = _maker(target)
    sizes = {"in_channels": plan.in_channels, "out_channels": plan.classes} | plan.network.args
    sizes = {key: value for key, value in sizes.items() if key in inspect.signature(make).parameters}
    if not _is_plain(list(sizes.values())):
        raise UserError("The plan's network has arguments other than numbers and plain names. Correct plan.json.")

    def along(route: int) -> nn.Module:
        network: nn.Module = make(**sizes)
        adapted = routed(whole).dam(route).state_dict() if route else {}
        network.load_state_dict(routed(whole).source.state_dict() | adapted)
        return network

    config = part(".".join([SCRIPTS.name, *target.split(".")[-2:]]), **sizes)
    if plan.locator_route is None:
        return along(domain.route), config
    cascade = part("scripts.inferer.Cascade", locator=config, segmenter=config)
    return Cascade(along(plan.locator_route), along(domain.route)), cascade


def _is_plain(value: Any) -> bool:
    """Whether a config can hold it without taking it for code. The plan may be a stranger's."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value.isidentifier() if isinstance(value, str) else isinstance(value, int | float | None)


def _copy_module(file: Path, scripts: Path) -> None:
    """With the files beside it that it imports."""
    shutil.copyfile(file, scripts / file.name)
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            _copy_module(file.with_name(f"{node.module}.py"), scripts)


def _write_texts(bundle: Path, folder: Path, plan: Plan, domains: list[DomainPlan], packages: list[str]) -> None:
    terms, names = terms_of(bundle), [domain.name for domain in domains]
    metadata = metadata_of(plan, read_stages(bundle), terms) | description_and_scores(bundle)
    structures = ", ".join(label.name for label in plan.labels)
    metadata |= {
        "changelog": {metadata["version"]: "Exported by this version of scanbridge"},
        "required_packages_version": {package: version(package) for package in packages},
        "task": "Segmentation",
        "description": f"Segments {structures} in scans of the domain {' or '.join(names)}.".translate(INERT),
    }
    if scores := metadata.get("eval_metrics"):
        elsewhere = tuple(f" on {domain.name}" for domain in plan.domains if domain.name not in names)
        metadata["eval_metrics"] = {key: score for key, score in scores.items() if not key.endswith(elsewhere)}
    write_json(folder / METADATA, metadata)

    write_text(folder / LICENSE, licence_text(terms, installed_bundle(plan.bundle) / LICENSE))
    keep_licence(bundle, folder, terms)
    write_text(folder / "docs/data_license.txt", f"{terms or NO_TERMS}\n")
    served = plan.model_copy(update={"domains": domains})
    texts = {"scores": section_of(bundle, "Scores"), "terms": terms or NO_TERMS, "has_card": (bundle / CARD).is_file()}
    write_text(
        folder / CARD, render("standalone_card.md", plan=served, facts=describe(served), metadata=metadata, **texts)
    )
    if texts["has_card"]:
        shutil.copyfile(bundle / CARD, folder / "docs/whole_model.md")
