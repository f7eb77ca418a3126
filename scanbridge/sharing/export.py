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
from scanbridge.sharing.terms import CARD, terms_of
from scanbridge.sharing.training_record import read_stages


def export(bundle: Path, out: PathLike, form: str | None = None, public: bool = False, trust: bool = False) -> str:
    """Write a model as a `folder`, a `zip` or `onnx` files, or publish it. Returns where it went."""
    if is_hub_address(out):
        if form not in (None, "folder"):
            raise UserError(f"--format {form}: the hub takes a bundle as a folder. Drop --format.")
        with tempfile.TemporaryDirectory() as scratch:
            hub.publish(clean_copy(bundle, Path(scratch), trust), out, public)
        return str(out)
    if public:
        raise UserError("--public goes with --out hf://owner/name.")

    path = Path(out).expanduser().absolute()
    form = form or ("zip" if path.suffix.lower() == ".zip" else "folder")
    if form not in ("folder", "zip", "onnx"):
        raise UserError(f"--format: there is no format {form!r}. Choose folder, zip or onnx.")
    if path.suffix.lower() == ".onnx":
        raise UserError(f"{path}: ONNX takes one file for each domain. Give a new folder, and --format onnx.")
    if form == "onnx":
        require_extra("onnx", "--format onnx")
    if form == "zip" and path.suffix.lower() != ".zip":
        path = path.with_name(f"{path.name}.zip")
    if path.is_file() or (path.is_dir() and (form == "zip" or any(path.iterdir()))):
        raise UserError(f"{path}: exists. Remove it, or choose another --out.")

    if form == "zip":
        with tempfile.TemporaryDirectory() as scratch:
            archive.pack(clean_copy(bundle, Path(scratch), trust), path)
    else:
        with atomic_files(path, WEIGHTS) if path.exists() else atomic_folder(path) as folder:
            clean_copy(bundle, folder, trust)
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
