"""`/ui`: the page's files. Its figures come from the other endpoints."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter
from starlette.responses import HTMLResponse, RedirectResponse, Response

from gateway.failures import Failure

_FILES = files("gateway.web") / "ui"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}

router = APIRouter()


@router.get("/ui", tags=["Operations"], response_class=HTMLResponse)
async def page() -> Response:
    """Spend, backends, cache misses and the latest requests, for a browser."""
    return await page_file("index.html")


@router.get("/ui/", include_in_schema=False)
async def to_page() -> Response:
    return RedirectResponse("../ui")  # relative, so that it keeps a proxy's scheme and prefix


@router.get("/ui/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    for file in _FILES.iterdir():
        if file.name == name:
            return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES.get(PurePath(name).suffix))
    raise Failure("not_found", "The page has no such file. It is at /ui.")
