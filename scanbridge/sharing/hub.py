"""Models on the Hugging Face Hub, through its own client, with the user's own login and cache."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, ModelInfo

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, write_text
from scanbridge.common.stored import PLAN
from scanbridge.sharing.bundle_writer import DATA_FILES
from scanbridge.sharing.terms import CARD, licences_in, terms_of

# A `Path` keeps only one of the two slashes.
ADDRESS = re.compile(r"hf://?(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>.+))?")
# Among the hub's ids for licences. It refuses a card with one that it does not know.
HUB_LICENCES = re.compile(r"apache-2\.0|mit|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0")


@contextmanager
def _at(address: PathLike) -> Iterator[re.Match[str]]:
    match = ADDRESS.fullmatch(str(address).rstrip("/"))
    if not match:
        raise UserError(f"{address}: is no hub address. Write hf://owner/name, or hf://owner/name@revision.")
    try:
        yield match
    except Exception as error:
        # The client's versions use different HTTP libraries, whose errors have no common base.
        if isinstance(error, UserError):
            raise
        cause = next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
        advice = "Check the name, the connection and your login (hf auth login)."
        raise UserError(f"hf://{match['repository']}: {cause}\n{advice}") from error


def download(address: PathLike) -> Path:
    """The model's plan, weights, metadata and texts. Its other configs are not even fetched."""
    with _at(address) as match:
        files = [file.as_posix() for file in DATA_FILES]
        folder = Path(HfApi().snapshot_download(match["repository"], revision=match["revision"], allow_patterns=files))
    if not (folder / PLAN).is_file():
        raise UserError(f"hf://{match['repository']}: has no {PLAN}, so it is no scanbridge model. Check the name.")
    return folder


def publish(bundle: Path, address: PathLike, public: bool) -> None:
    """Upload a scratch copy of a bundle. An earlier model there stays in the repository's history."""
    write_text(bundle / "README.md", _header(bundle) + (bundle / CARD).read_text(encoding="utf-8"))
    with _at(address) as match:
        hub, name, branch = HfApi(), match["repository"], match["revision"]
        hub.create_repo(name, private=not public, exist_ok=True)
        existing = hub.model_info(name)
        _check_content(existing, bundle, f"hf://{name}")
        if not existing.private and not public:
            raise UserError(f"hf://{name}: is public. Add --public to let anyone download the model.")
        if existing.private and public:
            raise UserError(f"hf://{name}: is private. Drop --public, or make it public in its settings on the hub.")
        if branch:
            if not branch.startswith("refs/"):  # such as a pull request's, which only the hub makes
                hub.create_branch(name, branch=branch, exist_ok=True)
            _check_content(hub.model_info(name, revision=branch), bundle, f"hf://{name}@{branch}")
        hub.upload_folder(repo_id=name, folder_path=bundle, revision=branch, delete_patterns=["configs/*", "scripts/*"])


def _header(bundle: Path) -> str:
    """What the hub shows beside the card, and filters by."""
    fields = ["library_name: monai", "tags: [scanbridge, medical]"]
    if licences := licences_in(terms_of(bundle)):
        name = " and ".join(licences).lower().replace(" ", "-")
        fields.append(f"license: {name if HUB_LICENCES.fullmatch(name) else 'other'}")
    return "\n".join(["---", *fields, "---\n\n"])


def _check_content(existing: ModelInfo, bundle: Path, address: str) -> None:
    """Only a bundle of the same kind is replaced. Of any other, files would be left that do not fit the new weights."""
    files = {file.rfilename for file in existing.siblings or ()} - {".gitattributes", "README.md"}
    kind, sign = ("scanbridge model", PLAN) if (bundle / PLAN).is_file() else ("standalone bundle", "scripts/slabs.py")
    if files and sign not in files:
        raise UserError(f"{address}: holds something other than a {kind}. Choose another name.")
