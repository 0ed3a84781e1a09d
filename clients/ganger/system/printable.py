"""Text that somebody else chose, made fit for a terminal: it is shown, and never obeyed."""

import re

# C0, DEL and C1; the marks that reorder text; and the separators of lines and paragraphs.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, keep: str = "") -> str:
    """With each control character written as Python writes it, except for those in `keep`."""
    return _CONTROLS.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text
    )


def printable_block(text: str) -> str:
    """For text that may rightly have several lines. None of them can pass for a new message."""
    return re.sub(r"\n(?![ \n])", "\n  ", printable(text, keep="\n"))
