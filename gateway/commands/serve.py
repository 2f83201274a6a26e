"""`stoker serve`."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path

import uvloop

from gateway.commands.settings import config_source, load
from gateway.config.starter import STARTER_MODEL
from gateway.telemetry.output import LineHandler, standard_streams
from gateway.web.server import serve

log = logging.getLogger(__name__)

TRIAL_NOTICE = f"""No stoker.yaml here, so this serves {STARTER_MODEL}: a trial model, too small for real work.
  For a real one:  stoker init   (finds the models and keys that you have)
              or:  stoker serve --model hf:unsloth/Qwen3-30B-A3B-Instruct-2507-GGUF:Q4_K_M   (MoE, about 19 GB)
              or:  stoker serve --model hf:unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M        (about 2.5 GB)"""


def run(given: Path | None, model: str | None, port: int | None) -> None:
    path = config_source(given, model)
    with standard_streams() as (output, errors):
        logging.basicConfig(
            format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%H:%M:%S", handlers=[LineHandler(errors)]
        )
        for package in ("gateway", "backends"):
            logging.getLogger(package).setLevel(logging.INFO)
        read = partial(load, path, port, model)
        if not path and not model:
            log.info(TRIAL_NOTICE)
        uvloop.run(serve(path, read, output))
