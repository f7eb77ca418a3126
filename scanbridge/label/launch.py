"""`scanbridge label`: set the app up, and become its server."""

from __future__ import annotations

import json
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from scanbridge.common.errors import UserError
from scanbridge.io.formats import SUFFIXES, scans_in
from scanbridge.label.environment import python_with_monai_label
from scanbridge.label.store import AppFolder
from scanbridge.model import Model

HOST = "127.0.0.1"

logger = logging.getLogger(__name__)


def serve(model: Model, studies: Path, out: Path, port: int, domain: str | None) -> NoReturn:
    studies, app = studies.expanduser().absolute(), AppFolder(out)
    if not any(scan.is_file() for scan in scans_in(studies)):
        raise UserError(
            f"{studies}: holds no scan files. Give the folder that they lie in, such as imagesTr. "
            "MONAI Label does not list DICOM folders."
        )
    if domain:
        model.plan.domain(domain)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"--port: {port} is in use or not allowed. Choose another.") from error
    app.set_up(model)
    python = python_with_monai_label()

    options = json.dumps({"domain": domain, "device": model.device, "trust": model.trust})
    arguments = ["--app", app.path, "--studies", studies, "--host", HOST, "--port", port, "--conf", "options", options]
    # The longest ending goes last, since MONAI Label cuts the last one that matches off a name.
    endings = [f"*{ending}" for suffix in sorted(SUFFIXES, key=len) for ending in (suffix, suffix.upper())]
    own_code = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment = os.environ | {
        "MONAI_LABEL_DATASTORE_FILE_EXT": json.dumps(endings),
        "MONAI_LABEL_SESSION_PATH": str(app.path / "sessions"),
        "PYTHONPATH": os.pathsep.join(own_code),
    }
    logger.info("Serving %s at http://%s:%d, until Ctrl-C.", app.latest, HOST, port)
    os.chdir(app.path)  # MONAI Label imports from the working directory, and reads its .env
    command = [python, "-m", "monailabel.main", "start_server", "--uvicorn_app", "scanbridge.label.server:app"]
    become([str(part) for part in command + arguments], environment)


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Go on as another program, so that whatever stops this process stops that program."""
    if sys.platform == "win32":  # its `execve` splits arguments at spaces, drops their quotes, and does not wait
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)
