"""The FastAPI application, for every endpoint that is not inference."""

from __future__ import annotations

from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from gateway.stoker import Stoker
from gateway.web import endpoints, page
from gateway.web.errors import HANDLED_ERRORS, handle_error
from gateway.web.openapi import openapi_document


def create_api(stoker: Stoker) -> FastAPI:
    api = FastAPIOffline(  # FastAPI, with the scripts of /docs served from here
        title="Stoker",
        version=version("stoker-gateway"),
        static_url="/docs/assets",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        # Its redirects say http://, so behind a TLS proxy a client would send its key again in the clear.
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(HANDLED_ERRORS, handle_error),
    )
    api.state.stoker = stoker
    routers = (endpoints.router, page.router)
    for router in routers:
        api.include_router(router)
    routes = [route for router in routers for route in router.routes]
    api.openapi = cache(partial(openapi_document, api, routes))  # type: ignore[method-assign]
    return api
