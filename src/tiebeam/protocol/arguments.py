"""A request's arguments as plain JSON values."""

from decimal import Decimal

import msgspec

from tiebeam.errors import ToolError
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json


def decode_arguments(data: bytes | msgspec.Raw, *, exactly: bool = False) -> Json:
    """With `exactly`, for writing them back with `encode_exactly`."""
    try:
        arguments = decode_exactly(data) if exactly else wire.decode(data)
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
