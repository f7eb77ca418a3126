"""Segmenting one scan through each way in."""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx

from speed.processes import contender, run, scanbridge

WAYS = ("`scanbridge segment`", "`monai.bundle run`", "`Model.segment`", "A MONAI Label request")
STARTS_WITHIN = 600  # seconds. The first start installs MONAI Label.


def seconds_of_each_way(model: Path, scan: Path) -> list[float | None]:
    """`scan` lies alone in its folder, or is a DICOM folder, which MONAI Label does not list."""
    with tempfile.TemporaryDirectory() as work:
        bundle = [sys.executable, "-m", "monai.bundle", "run", "--config_file", model / "configs/inference.json"]
        return [
            run(scanbridge("segment", model, scan, "--out", Path(work) / "command"))[0].figure,
            run([*bundle, "--dataset_dir", scan, "--output_dir", Path(work) / "bundle"])[0].figure,
            contender("api_seconds", model, scan)().figure,
            None if scan.is_dir() else _request_seconds(model, scan, Path(work) / "app"),
        ]


def _request_seconds(model: Path, scan: Path, app: Path) -> float:
    """Of a server's second request."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(part) for part in scanbridge("label", model, scan.parent, "--out", app, "--port", port)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=STARTS_WITHIN, trust_env=False) as client,
    ):

        def ask() -> float:
            started, asked = time.perf_counter(), {"image": scan.name.partition(".")[0], "output": "image"}
            form = {"params": '{"result_extension": ".nrrd", "result_dtype": "uint8"}'}  # as 3D Slicer asks
            client.post("/infer/scanbridge", params=asked, data=form).raise_for_status()
            return time.perf_counter() - started

        try:
            for _ in range(STARTS_WITHIN):
                with suppress(httpx.ConnectError):
                    ask()
                    return ask()
                if server.poll() is not None:
                    break
                time.sleep(1)
            raise RuntimeError(f"{command} did not start.")
        finally:
            server.kill()
