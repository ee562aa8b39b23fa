"""A request's arguments as plain JSON values."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from tiebeam.errors import ToolError
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

_LONG = 2 * 1024 * 1024


def decode_arguments(data: bytes | msgspec.Raw, *, exactly: bool = False) -> Json:
    """With `exactly`, for writing them back with `encode_exactly`."""
    decode = decode_exactly if exactly else wire.decode
    return _decode_object(partial(_decode_in_steps, decode) if len(data) > _LONG else decode, data)


def _decode_in_steps(decode: Any, data: bytes | msgspec.Raw) -> Any:
    """msgspec holds the GIL until it is done, so an argument that lists records is decoded record by record."""

    def argument(value: msgspec.Raw) -> Any:
        if re.match(rb"\[\s*\{", value):
            return [decode(record) for record in wire.decode(value, type=list[msgspec.Raw])]
        return decode(value)

    if not re.match(rb"\{.{0,1000}?\[\s*\{", data, re.DOTALL):  # No such list begins early.
        return decode(data)
    return {name: argument(value) for name, value in wire.decode(data, type=dict[str, msgspec.Raw]).items()}


def arguments_for_editing(data: bytes | msgspec.Raw) -> Json:
    """Plain JSON values, of which `encode_edited` writes each number back with all its digits."""
    return _decode_object(_decode_spelled, data)


def _decode_object(decode: Any, data: bytes | msgspec.Raw) -> Json:
    try:
        arguments = decode(data)
    except msgspec.DecodeError as error:
        raise wire.invalid_params(f"params.arguments cannot be read: {error}.") from None
    except RecursionError:
        raise too_deep() from None
    if not isinstance(arguments, dict | None):
        raise wire.invalid_params("params.arguments must be an object.")
    return arguments or {}


def too_deep() -> ToolError:
    return wire.invalid_params(f"The arguments are nested more than {wire.MAX_NESTING} levels deep.")


def exact_number(text: str) -> float | Decimal:
    """A float, unless that would round the number or overflow."""
    if repr(number := float(text)) == text:
        return number
    try:
        return number if Decimal(repr(number)) == (exact := Decimal(text)) else exact
    except ArithmeticError:
        raise ValueError("A number's exponent is out of range") from None


decode_exactly = msgspec.json.Decoder(float_hook=exact_number).decode
"""A number with more digits than a float holds comes as a Decimal, and is written back as it was."""
encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


class _SpelledFloat(float):
    """A float that remembers the digits that it could not hold."""

    text: str


def _spelled(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    spelled = _SpelledFloat(text)
    spelled.text = text
    return spelled


def _encode_other(value: Any) -> Any:
    from pydantic_core import to_json

    return msgspec.Raw(value.text.encode() if isinstance(value, _SpelledFloat) else to_json(value))


_decode_spelled = msgspec.json.Decoder(float_hook=_spelled).decode
encode_edited = msgspec.json.Encoder(enc_hook=_encode_other).encode
