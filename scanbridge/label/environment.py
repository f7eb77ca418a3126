"""A Python that has both scanbridge and MONAI Label.

MONAI Label pins packages that would downgrade the user's, so it gets a small environment that borrows all else.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from filelock import FileLock

from scanbridge.common.errors import UserError
from scanbridge.common.files import digest

# What its server imports, without the gigabytes that only its sample apps need.
NEEDED = (
    *("bcrypt", "cachetools", "dicomweb-client<0.60", "expiring_dict", "fastapi", "girder-client", "google-auth"),
    *("httpx", "itk-io", "jsonschema", "passlib", "psutil", "pydantic-settings", "pydicom<3", "pyjwt", "pynrrd"),
    *("python-multipart", "pyyaml", "requests", "requests-toolbelt", "schedule", "setuptools", "shapely", "timeloop"),
    *("uvicorn", "watchdog"),
)
PINNED = ("monailabel==0.8.5", "pydicom-seg==0.4.1")

logger = logging.getLogger(__name__)


def python_with_monai_label() -> Path:
    """This Python if it has MONAI Label, or else one in the user's cache, which is installed on first use."""
    if importlib.util.find_spec("monailabel"):
        return Path(sys.executable)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scanbridge"
    folder = cache / f"monailabel-{digest([sys.prefix, sys.version, NEEDED, PINNED])}"
    paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
    python = Path(paths["scripts"]) / "python"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            logger.info("Installing MONAI Label in %s. This happens once.", folder)
            venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=True)
            borrowed = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
            lines = [f"import site; site.addsitedir({path!a})\n" for path in borrowed]
            (Path(paths["purelib"]) / "scanbridge.pth").write_text("".join(lines), encoding="ascii")
            for packages in (NEEDED, ("--no-deps", *PINNED)):
                if subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=False).returncode:
                    raise UserError("pip could not install MONAI Label; its message is above. Repeat the command.")
            (folder / "installed").touch()
    return python
