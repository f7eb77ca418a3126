"""MONAI Label's web server, closed to other websites and with our error messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from monailabel.app import app

from scanbridge.common.errors import UserError

THIS_MACHINE = ("127.0.0.1", "localhost")


@app.middleware("http")
async def refuse_other_websites(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """MONAI Label has no login and allows every origin, so any page in the user's browser could read the scans."""
    own = f"http://{request.headers.get('host')}"
    if urlsplit(own).hostname not in THIS_MACHINE or request.headers.get("origin", own) != own:
        return JSONResponse({"detail": "This server answers programs on its own machine only."}, 403)
    return await answer(request)


@app.exception_handler(UserError)
async def explain(request: Request, error: UserError) -> Response:
    return JSONResponse({"detail": str(error)}, 422)
