"""Tables that grow for as long as a command runs."""

import sys
from collections.abc import Sequence

from ganger.system.printable import printable
from ganger_cli.output import show


class GrowingTable:
    """Prints rows at once, also into a pipe. A column widens when a later cell needs it to."""

    def __init__(self, headings: Sequence[str], least: dict[str, int]) -> None:
        self._unprinted = [headings]
        self._widths = [least.get(heading, 0) for heading in headings]

    def add(self, rows: Sequence[Sequence[str]]) -> None:
        """A row may lack its last cells."""
        blank = [""] * len(self._widths)
        cells = [[*map(printable, row), *blank[len(row) :]] for row in (*self._unprinted, *rows)]
        self._unprinted = []
        for row in cells:
            self._widths = list(map(max, self._widths, map(len, row)))
        for row in cells:
            show("  ".join(map(str.ljust, row, self._widths)).rstrip())
        sys.stdout.flush()
