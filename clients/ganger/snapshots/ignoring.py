"""Which paths git would ignore. Paths here are absolute, and have no symbolic links."""

import codecs
import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from ganger.errors import GangerError, Reason


class _Rule(NamedTuple):
    base: str
    """The folder that it holds in, with a slash after it."""
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    any_depth: bool


class Ignored:
    """The rules in force in one folder, the strongest first."""

    def __init__(self, rules: tuple[_Rule, ...] = ()) -> None:
        self._rules = rules

    @classmethod
    def at(cls, folder: Path) -> Self:
        """With those of its parents, up to the top of its repository, unless they ignore it."""
        chain = [folder, *folder.parents]
        top = next((n for n, each in enumerate(chain) if (each / ".git").exists()), 0)
        ignored = cls()
        for each in reversed(chain[: top + 1]):
            if ignored.covers(str(each), is_folder=True):
                return cls().within(folder)
            ignored = ignored.within(each)
        return ignored

    def within(self, folder: Path) -> Self:
        """For a folder directly inside this one. A repository starts afresh."""
        rules = self._rules
        if (folder / ".git").exists():
            settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
            rules = _read(folder / ".git/info/exclude", folder)
            rules += _read(Path(settings, "git/ignore"), folder)
        return type(self)(_read(folder / ".gitignore", folder) + rules)

    def covers(self, path: str, *, is_folder: bool) -> bool:
        """Of a path directly inside this folder."""
        name = path.rpartition("/")[2]
        for rule in self._rules:
            if is_folder or not rule.folders_only:
                found = rule.regex.search(name if rule.any_depth else path[len(rule.base) :])
                # The group marks a match of a parent, and git has decided on each of those already.
                if found and not found.groupdict().get("ps_d"):
                    return rule.ignores
        return False


def _read(file: Path, folder: Path) -> tuple[_Rule, ...]:
    try:
        data = file.read_bytes() if file.is_file() else b""
    except OSError as error:
        raise GangerError(Reason.INVALID_FILE, f"cannot read {file}: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    rules, base = [], str(folder).rstrip("/") + "/"
    # A carriage return ends a line only where nothing else does, since macOS has a file "Icon\r".
    line_end = "\n" if b"\n" in data else "\r"
    for line in os.fsdecode(data.removeprefix(codecs.BOM_UTF8)).split(line_end):
        line = re.sub(r"(?<!\\) +$", "", line.removesuffix("\r"))
        text = line.removesuffix("/")
        # Git lets a pattern that makes no sense match nothing.
        with contextlib.suppress(ValueError, re.error):
            pattern = GitIgnoreSpecPattern(text)
            if pattern.regex is not None and text != "!":
                ignores = bool(pattern.include)
                rules.append(_Rule(base, pattern.regex, ignores, text != line, "/" not in text))
    return tuple(reversed(rules))
