"""The package as users get it, outside the checkout. Its dependencies are borrowed from this environment."""

import shutil
import site
import subprocess
import sys
import venv
import zipfile

import pytest
from helpers import ROOT, read

pytestmark = pytest.mark.slow


def call(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that a commit would hold now."""
    folder = tmp_path_factory.mktemp("repository")
    for file in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / file).is_file():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, folder / file)
    call("git", "init", "--quiet", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)  # by way of the source archive
    return min(folder.glob("*.whl"))


def test_the_wheel_holds_all_code_bundles_and_licences_and_nothing_else(repository, wheel):
    tracked = call("git", "ls-files", "scanbridge", "mmwhs_pnp", "retouch_mdt", "bundles", cwd=repository).splitlines()
    names = set(zipfile.ZipFile(wheel).namelist())
    about = {name for name in names if ".dist-info/" in name}
    assert names - about == {f"scanbridge/{file}" if file.startswith("bundles/") else file for file in tracked}
    assert {"LICENSE", "LICENSE-WEIGHTS.md"} <= {name.rpartition("/")[2] for name in about}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_and_the_pretrained_models_run(repository, wheel, heart, retina, tmp_path, origin):
    venv.create(tmp_path / "env", symlinks=True, with_pip=True)
    python, scanbridge = tmp_path / "env/bin/python", tmp_path / "env/bin/scanbridge"
    call(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        wheel if origin == "wheel" else f"git+{repository.as_uri()}",
        cwd=tmp_path,
    )
    (min((tmp_path / "env").glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert str(tmp_path) in call(python, "-c", "import scanbridge.bundles as b; print(b.__file__)", cwd=tmp_path)

    call(scanbridge, "demo", "--out", "demo", "--steps", 20, cwd=tmp_path)
    assert (tmp_path / "demo/run/report.html").is_file()
    for name in ("abdomen_ct_to_mr", "abdomen_mr_to_ct"):
        call(
            scanbridge, "segment", name, min(heart.rglob("ct_*_image*")), "--domain", "ct", "--out", name, cwd=tmp_path
        )
        assert "liver" in read(tmp_path / name / "review.json")["cases"][0]["ml"]
    target = tmp_path / "unlabelled"
    target.mkdir()
    shutil.copy(min(heart.rglob("ct_*_image*")), target)
    call(
        scanbridge,
        "adapt",
        "--from",
        "abdomen",
        "--target",
        f"mine={target}",
        "--steps",
        4,
        "--out",
        "mine",
        cwd=tmp_path,
    )
    call(scanbridge, "export", "mine", "--out", "mine.zip", cwd=tmp_path)
    assert "'mine'" in call(python, "-c", "import scanbridge; print(scanbridge.load('mine.zip'))", cwd=tmp_path)
    scan = min(retina.rglob("oct.mhd"))
    call(scanbridge, "translate", "oct_cirrus_spectralis", scan, "--domain", "cirrus", "--out", "oct", cwd=tmp_path)
    assert list((tmp_path / "oct/cirrus_to_spectralis/images").glob("*.mhd"))
