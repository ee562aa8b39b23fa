"""All that an extension is built from. Subclass `Extension`, and add it with `server.use(...)`."""

from tiebeam.caller import Caller
from tiebeam.components.base import Component, Kind
from tiebeam.components.catalog import Catalog
from tiebeam.components.function import Supply
from tiebeam.components.registry import Entry
from tiebeam.components.schemas import adapter
from tiebeam.components.schemas.checker import Checker
from tiebeam.components.tools import CoreToolOptions, Tool
from tiebeam.content import UNKNOWN_TYPE, EmbeddedResource, File, FileBlock, RawResult, guess_type
from tiebeam.context import Context
from tiebeam.errors import (
    NARROW_THE_CALL,
    DefinitionError,
    MissingCapability,
    ToolError,
    Unsendable,
    did_you_mean,
    needs_extra,
    outcome_unknown,
    overloaded,
    quoted,
)
from tiebeam.fields import present
from tiebeam.observe.masking import may_hold_secrets
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_exactly, encode_exactly, exact_number
from tiebeam.protocol.request import Request
from tiebeam.protocol.revisions import REVISIONS, Revision
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import Channel, Json
from tiebeam.runtime.call import Abandonment, Arguments, Call, Handler, error_result
from tiebeam.runtime.checkpoints import Checkpoint, Checkpoints
from tiebeam.runtime.credentials import Credentials
from tiebeam.runtime.hooks import Extension, Host, Listening, Method, Route, Stage, Step
from tiebeam.runtime.http_request import endpoint_url
from tiebeam.runtime.invocation import Invocation
from tiebeam.runtime.progress import CHUNK_KEY
from tiebeam.runtime.questions.answers import Answer, Root, Sample
from tiebeam.runtime.questions.asking import Delivery, Questions
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.steps.idempotency import KeyHolder
from tiebeam.runtime.worker import Worker
from tiebeam.state import LONGEST_TIME, TIMEOUT, StateUnavailable, Store, digest, notice, patiently
from tiebeam.state.liveness import HEARTBEAT, PRESUMED_DEAD
from tiebeam.state.records import Records
from tiebeam.state.writes import reference_for

__all__ = [
    "CHUNK_KEY",
    "HEARTBEAT",
    "LONGEST_TIME",
    "NARROW_THE_CALL",
    "PRESUMED_DEAD",
    "REVISIONS",
    "TIMEOUT",
    "UNKNOWN_TYPE",
    "Abandonment",
    "Answer",
    "Arguments",
    "Call",
    "Caller",
    "Catalog",
    "Channel",
    "Checker",
    "Checkpoint",
    "Checkpoints",
    "Component",
    "Context",
    "CoreToolOptions",
    "Credentials",
    "DefinitionError",
    "Delivery",
    "EmbeddedResource",
    "Entry",
    "Extension",
    "File",
    "FileBlock",
    "Handler",
    "Host",
    "Invocation",
    "Json",
    "KeyHolder",
    "Kind",
    "Listening",
    "Method",
    "MissingCapability",
    "Questions",
    "RawResult",
    "Records",
    "Request",
    "Revision",
    "Root",
    "Route",
    "Sample",
    "Session",
    "Shares",
    "Stage",
    "StateUnavailable",
    "Step",
    "Store",
    "Supply",
    "Tool",
    "ToolError",
    "Unsendable",
    "Worker",
    "adapter",
    "decode_exactly",
    "did_you_mean",
    "digest",
    "encode_exactly",
    "endpoint_url",
    "error_result",
    "exact_number",
    "guess_type",
    "may_hold_secrets",
    "needs_extra",
    "notice",
    "outcome_unknown",
    "overloaded",
    "patiently",
    "present",
    "quoted",
    "reference_for",
    "wire",
]
