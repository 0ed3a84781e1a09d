"""The errors that services raise and the SDK raises again. Imports nothing slow."""

import reprlib
from enum import StrEnum, auto


class Reason(StrEnum):
    """The machine-readable cause of an error; `errors.proto` documents each."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    INVALID_ARGUMENT = auto()
    INVALID_FILE = auto()
    INVALID_MANIFEST = auto()
    INVALID_QUEUES = auto()
    TOO_LARGE = auto()
    NOT_FOUND = auto()
    ALREADY_EXISTS = auto()
    BAD_TOKEN = auto()
    FORBIDDEN = auto()
    NOT_ADMITTED = auto()
    WRONG_STATE = auto()
    WRONG_DATABASE = auto()
    FENCED = auto()
    RATE_LIMITED = auto()
    STORAGE_FAILED = auto()
    TOO_SLOW = auto()
    UNREACHABLE = auto()
    TIMED_OUT = auto()
    INTERNAL = auto()


class GangerError(Exception):
    """A refusal or failure, with a message that is fit to show to a person."""

    def __init__(self, reason: Reason, message: str, detail: str = "") -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.detail = detail
        """A word that narrows the reason, where `errors.proto` lists any."""

    def __str__(self) -> str:
        return self.message


class NoAnswerError(GangerError):
    """Every try to reach a service has failed."""


def invalid(message: str) -> GangerError:
    return GangerError(Reason.INVALID_ARGUMENT, message)


def refusal(name: str, expected: str, value: object) -> GangerError:
    """Of an argument, whose value it shows in brief."""
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 80
    try:
        shown = brief.repr(value)
    except ValueError:  # Python does not write a number of over 4,300 digits.
        shown = "a number that long"
    return invalid(f"{name} must be {expected}, not {shown}")
