"""Showing names from users' files."""

import re

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out control characters, newlines excepted."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
