"""What asks a long-lived process to end."""

import asyncio
import os
import signal

from ganger.local import LIFELINE_VARIABLE

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
FORCE_SIGNAL = signal.SIGQUIT
"""Asks for a stop in which tasks get no grace period, as does a second Ctrl-C."""


class StopRequest:
    """Set by SIGTERM, SIGINT or the end of the lifeline."""

    def __init__(self, *, outlive_terminal: bool = True) -> None:
        self.made = asyncio.Event()
        self.forced = asyncio.Event()
        loop = asyncio.get_running_loop()
        if outlive_terminal:
            loop.add_signal_handler(signal.SIGHUP, lambda: None)
        for number in (*STOP_SIGNALS, FORCE_SIGNAL):
            loop.add_signal_handler(number, self._signalled, number)
        if lifeline := int(os.environ.pop(LIFELINE_VARIABLE, 0)):

            def cut() -> None:
                loop.remove_reader(lifeline)
                self.made.set()

            os.set_inheritable(lifeline, False)
            loop.add_reader(lifeline, cut)

    def _signalled(self, number: int) -> None:
        if number == FORCE_SIGNAL or (number == signal.SIGINT and self.made.is_set()):
            self.forced.set()
        self.made.set()
