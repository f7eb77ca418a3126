"""A virtual environment with MONAI and the packages that a standalone bundle asks for, and nothing else."""

import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement


def needed_by(requirement, seen):
    """Its distribution, and those that it depends on."""
    if (key := (requirement.name, *sorted(requirement.extras))) in seen:
        return
    seen.add(key)
    yield (own := distribution(requirement.name))
    for each in map(Requirement, own.requires or ()):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras)):
            yield from needed_by(each, seen)


def python_with(packages, folder):
    """They are linked from this environment, since PyTorch is too large to install again."""
    venv.create(folder, symlinks=True)
    site, seen = folder / sysconfig.get_path("purelib", "venv", {"base": "."}), set()
    for package in ("monai", *packages):
        for each in needed_by(Requirement(package), seen):
            for entry in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
                if not (site / entry).is_symlink():
                    (site / entry).symlink_to(each.locate_file(entry))
    return folder / "bin/python"


def call(python, *arguments, cwd):
    """Its exit status and output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [python, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout
