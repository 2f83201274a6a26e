"""What of Stoker's environment an engine may see: an allow-list, because secrets go by any name."""

from __future__ import annotations

import os
import re

from backends.config import BackendConfig

_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|CC|CXX|CPATH|\w*LIBRARY_PATH"
    r"|(LC|XDG|CUDA|NVIDIA|NCCL|HIP|ROCM|ROCR|HSA|ONEAPI|SYCL|ZES|VK|GGML|OMP|MKL|OPENBLAS|TORCH|PYTORCH|TRITON)_\w+"
)
_WAY_OUT = r"(?i:(https?|all|no)_proxy)|SSL_CERT_\w+|REQUESTS_CA_BUNDLE"
# A proxy's URL may hold a password.
_SECRET = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSWORD|CREDENTIAL|(?<!NO_)PROXY", re.IGNORECASE)


def names_a_secret(variable: str) -> bool:
    return _SECRET.search(variable) is not None


def inherited_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name) and not names_a_secret(name)
    }


def engine_environment(config: BackendConfig) -> dict[str, str]:
    return {**inherited_environment(), **config.env}


def download_settings(own: str) -> dict[str, str]:
    """For a program that downloads: the proxy and certificate settings, and the variables that match `own`."""
    return {name: value for name, value in os.environ.items() if re.fullmatch(f"{own}|{_WAY_OUT}", name)}
