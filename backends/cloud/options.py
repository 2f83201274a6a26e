"""A backend's `options`. litellm's control options, which can fake or redirect an answer, share their namespace."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches

from backends.cloud.account import Account

# From litellm's types/router.py and litellm_core_utils/get_litellm_params.py.
THROUGH_LITELLM = (
    "api_version", "base_model", "organization", "azure_ad_token", "azure_password", "azure_scope", "azure_username",
    "client_id", "client_secret", "tenant_id",
    "aws_access_key_id", "aws_bedrock_project_id", "aws_external_id", "aws_profile_name", "aws_region_name",
    "aws_role_name", "aws_secret_access_key", "aws_session_name", "aws_session_token", "aws_web_identity_token",
    "model_id",
    "vertex_credentials", "vertex_location", "vertex_project",
    "account_id", "project_id", "region_name", "space_id", "watsonx_region_name", "zen_api_key",
    "oci_compartment_id", "oci_fingerprint", "oci_key", "oci_key_file", "oci_region", "oci_tenancy", "oci_user",
)  # fmt: skip
AS_HEADERS = {"organization": "openai-organization"}
"""All that a native API takes."""
_SETTINGS = {
    "api_base": "url",
    "base_url": "url",
    "aws_bedrock_runtime_endpoint": "url",
    "api_key": "api_key",
    "extra_headers": "headers",
    "timeout": "timeouts",
}


def fault_in_option(name: str, account: Account) -> str | None:
    taken: Collection[str] = AS_HEADERS if account.api else THROUGH_LITELLM
    if name in taken:
        return None
    if name in _SETTINGS:
        return f"this is not a provider's option. Use the backend's `{_SETTINGS[name]}`"
    if guess := get_close_matches(name, taken, n=1, cutoff=0.75):
        return f"this is not an option of this provider. Did you mean `{guess[0]}`?"
    return "this is not an option of this provider. A field of the request goes in `extra_body`, a header in `headers`"
