"""What a toolset or an extension may need beyond `Server`: wording of errors, schemas, and exact JSON."""

from tiebeam.components.schemas import HOLD_ONE, HOLD_SEVERAL, defaults, follow
from tiebeam.content import guess_type
from tiebeam.errors import did_you_mean, nearest, needs_extra, outcome_unknown, overloaded, quoted
from tiebeam.extensions.apps.visibility import EXTENSION as VIEW_TOOLS
from tiebeam.extensions.yaml_values import read_yaml
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_exactly, encode_exactly, exact_number
from tiebeam.protocol.clients import MAX_DESCRIPTION, SAFE_NAME
from tiebeam.protocol.headers import checked_headers, is_header_name
from tiebeam.proxies import environment_proxy
from tiebeam.secrets import Secrets, conceal, is_secret_name, mask_secrets
from tiebeam.sources import watch_file

__all__ = [
    "HOLD_ONE",
    "HOLD_SEVERAL",
    "MAX_DESCRIPTION",
    "SAFE_NAME",
    "VIEW_TOOLS",
    "Secrets",
    "checked_headers",
    "conceal",
    "decode_exactly",
    "defaults",
    "did_you_mean",
    "encode_exactly",
    "environment_proxy",
    "exact_number",
    "follow",
    "guess_type",
    "is_header_name",
    "is_secret_name",
    "mask_secrets",
    "nearest",
    "needs_extra",
    "outcome_unknown",
    "overloaded",
    "present",
    "quoted",
    "read_yaml",
    "watch_file",
    "wire",
]
