"""Decoding of the string literals that libtorch prints."""

import codecs
import re

# Where `char` is signed, the octal digits of a non-ASCII byte are negative, and so precede "0".
_ESCAPE = re.compile(rb"\\(?:([.-3])([)-7])([)-7])|.)")


def decode_literal(text: bytes) -> str:
    """Return the value of the string literal whose content between the quotes is `text`."""
    return _ESCAPE.sub(_decode_escape, text).decode(errors="surrogateescape")


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    if escape[1] is None:
        return codecs.decode(escape[0], "unicode_escape").encode()
    high, middle, low = (ord(digit) - ord("0") for digit in escape.groups())
    return bytes([(64 * high + 8 * middle + low) % 256])
