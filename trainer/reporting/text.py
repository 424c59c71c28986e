"""Users' text stays text: no character of it may steer a terminal or start a line."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With each control character spelled out, but for line feeds and tabs."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
