"""`scanbridge export`."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.extras import require_extra
from scanbridge.common.files import PathLike, atomic_files, atomic_folder, read_json, write_json
from scanbridge.common.stored import WEIGHTS
from scanbridge.networks import load_model
from scanbridge.planning.plan import Plan
from scanbridge.sharing import archive, hub
from scanbridge.sharing.bundle_writer import keep_licence, write_bundle
from scanbridge.sharing.metadata import METADATA, description_and_scores
from scanbridge.sharing.models import is_hub_address
from scanbridge.sharing.standalone import write_standalone
from scanbridge.sharing.terms import CARD, terms_of
from scanbridge.sharing.training_record import read_stages

FORMATS = ("folder", "zip", "onnx", "standalone")


def export(
    bundle: Path,
    out: PathLike,
    form: str | None = None,
    public: bool = False,
    trust: bool = False,
    domain: str | None = None,
) -> str:
    """Write a model in one of the `FORMATS`, or publish it. Returns where it went."""
    if form not in (None, *FORMATS):
        raise UserError(f"--format: there is no format {form!r}. Choose from {', '.join(FORMATS)}.")
    if domain is not None and form != "standalone":
        raise UserError("--domain goes with --format standalone. The other formats hold all of a model's domains.")

    def fill(folder: Path) -> Path:
        return write_standalone(bundle, folder, domain) if form == "standalone" else clean_copy(bundle, folder, trust)

    if is_hub_address(out):
        if form in ("zip", "onnx"):
            raise UserError(f"--format {form}: the hub takes a bundle as a folder. Drop --format.")
        with tempfile.TemporaryDirectory() as scratch:
            hub.publish(fill(Path(scratch)), out, public)
        return str(out)
    if public:
        raise UserError("--public goes with --out hf://owner/name.")

    path = Path(out).expanduser().absolute()
    if path.suffix.lower() == ".onnx":
        raise UserError(f"{path}: ONNX takes one file for each domain. Give a new folder, and --format onnx.")
    if form == "onnx":
        require_extra("onnx", "--format onnx")
        if not Plan.of_bundle(bundle).geometry.slab:
            raise UserError("--format onnx cannot hold a 3D network. Export it as a folder.")
    if form == "zip" and path.suffix.lower() != ".zip":
        path = path.with_name(f"{path.name}.zip")
    is_zip = path.suffix.lower() == ".zip" and form not in ("folder", "onnx")
    if path.is_file() or (path.is_dir() and (is_zip or any(path.iterdir()))):
        raise UserError(f"{path}: exists. Remove it, or choose another --out.")

    if is_zip:
        with tempfile.TemporaryDirectory() as scratch:
            archive.pack(fill(Path(scratch)), path)
    else:
        with atomic_files(path, WEIGHTS) if path.exists() else atomic_folder(path) as folder:
            fill(folder)
            if form == "onnx":
                from scanbridge.sharing.onnx import add_onnx  # its libraries are an extra

                add_onnx(folder, trust)
    return str(path)


def clean_copy(bundle: Path, folder: Path, trust: bool) -> Path:
    """The plan, weights, scores, card and licence, with our own configs. All else in the bundle stays behind."""
    terms = terms_of(bundle)
    write_bundle(folder, Plan.of_bundle(bundle), load_model(bundle, trust), read_stages(bundle), terms)
    write_json(folder / METADATA, read_json(folder / METADATA) | description_and_scores(bundle))
    keep_licence(bundle, folder, terms)
    if (bundle / CARD).is_file():
        shutil.copyfile(bundle / CARD, folder / CARD)
    return folder
