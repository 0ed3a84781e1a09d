"""Splits what is given to `sh -c` into simple commands, and knows where each word was.

`shlex` tells neither a word's place nor whether the shell would expand it.
"""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<blank>  [ \t\r]+ | \\\n | \#[^\n]* )
    | (?P<here>   << )
    | (?P<redirect> \d?[<>][>&|]? | &>>? )
    | (?P<end>    [;&|\n()] )
    | (?P<word>   (?: '[^']*+' | "(?:\\.|[^"\\])*+" | `[^`]*+` | \$\((?:[^()]|\([^()]*+\))*+\)
                    | \\. | \$(?!\() | [^\s;&|()<>'"`\\$] )++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_EXPANDED = re.compile(r"[$`*?\[{]|^~")
_BEFORE_A_COMMAND = re.compile(r"[A-Za-z_]\w*=.*|!|\{|do|elif|else|if|then|until|while", re.DOTALL)
_BRANCHES = {"then": 1, "elif": -1, "fi": -1, "case": 1, "esac": -1}
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? *\\?(['"]?)([A-Za-z_][\w-]*)\1""")


class Word(NamedTuple):
    text: str
    argument: int
    """Which of the container's arguments it is, or is in."""
    offset: int
    written: str
    """What that argument has from the offset on, with any quotes."""
    plain: bool = True
    """The program gets `text` as it stands."""


class Step(NamedTuple):
    words: list[Word]
    outputs: list[Word]
    nesting: int
    """How many subshells it is in."""
    branches: int = 0
    """How many branches of `if` and `case` it is in."""


def steps_of(script: Word) -> Iterator[Step]:
    """As far as the first here-document, or the first thing that is not understood."""
    if (start := script.written.find(script.text)) < 0:
        return
    step, position, redirect = Step([], [], 0), 0, ""
    while (token := _TOKEN.match(script.text, position)) and token.lastgroup != "here":
        position = token.end()
        if token.lastgroup == "end":
            yield step
            nesting = step.nesting + {"(": 1, ")": -1}.get(token[0], 0)
            step = Step([], [], max(nesting, 0), step.branches)
        elif token.lastgroup == "redirect":
            redirect = token[0]
        elif token.lastgroup == "word":
            word = _word(token[0], script.argument, script.offset + start + token.start())
            if not (redirect or step.words) and token[0] in _BRANCHES:
                step = step._replace(branches=max(step.branches + _BRANCHES[token[0]], 0))
            if ">" in redirect:
                step.outputs.append(word)
            elif not redirect and (step.words or not _BEFORE_A_COMMAND.fullmatch(token[0])):
                step.words.append(word)
            redirect = ""
    yield step


def without_here_documents(script: str) -> str:
    """For a reader of all the commands, to whom their places do not matter."""
    kept, end = [], ""
    for line in script.split("\n"):
        if end:
            end = "" if line.strip() == end else end
        elif (found := _HERE_DOCUMENT.search(line)) and not line.lstrip().startswith("#"):
            kept.append(line[: found.start()] + line[found.end() :])
            end = found[2]
        else:
            kept.append(line)
    return "\n".join(kept).replace("<<<", "<")


def _word(written: str, argument: int, offset: int) -> Word:
    text = written
    if not {"'", '"', "\\"}.isdisjoint(written):
        try:
            text = "".join(shlex.split(written))
        except ValueError:
            return Word(written, argument, offset, written, plain=False)
    return Word(text, argument, offset, written, plain=not _EXPANDED.search(written))
