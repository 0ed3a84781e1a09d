"""Which files a command runs as scripts, as opposed to those that it reads or writes."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ganger.limits import MAX_SCRIPT_MENTIONS
from ganger_jobs.model.spec import Script
from ganger_jobs.pods.shell.words import Step, Word, steps_of, without_here_documents

_MAX_NESTING = 8
_MAX_STEPS = 2000
_MAX_PATH = 4096
_SHELL = re.compile(r"(a|ba|c|da|k|tc|z)?sh")
_PYTHON = re.compile(r"(i?python|pypy)[\d.]*t?")
_INTERPRETERS = {"Rscript", "julia", "lua", "node", "perl", "ruby"}
_LAUNCHERS = {"accelerate", "colossalai", "deepspeed", "fabric", "torchrun"}
"""Launchers that take a script, or a module after `-m`."""
_WRAPPERS = {
    *("command", "env", "exec", "ionice", "nice", "nohup", "numactl", "setsid", "stdbuf"),
    *("taskset", "time", "timeout", "xvfb-run", "ncu", "nsys", "srun"),
    *("horovodrun", "mpiexec", "mpiexec.hydra", "mpirun", "orterun", "prterun"),
    *("mpiexec.mpich", "mpiexec.openmpi", "mpirun.mpich", "mpirun.openmpi"),
}
_WRAPPERS_WITH_RUN = {"conda", "mamba", "micromamba", "pdm", "pipenv", "pixi", "poetry", "uv"}
_LAUNCHER_MODULE = re.compile(r".*\.(launch|run|runner|xla_spawn)|cProfile|pdb|profile|mpi4py")
_SUFFIXES = (".py", ".sh", ".bash", ".sbatch", ".slurm")
_MPIRUN = re.compile(r"(mpirun|mpiexec|orterun|prterun)(\.(hydra|mpich|openmpi))?|horovodrun")
_MAY_NAME_MPIRUN = re.compile(r"mpirun|mpiexec|orterun|prterun|horovodrun")
_SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(a|ba|da|k|z)?sh\b")
_CHANGES_DIRECTORY = {"--chdir", "--cwd", "--directory", "--wd", "--wdir", "-wd", "-wdir"}
_WRITERS = {"cp", "curl", "install", "ln", "mv", "patch", "rsync", "scp", "sed", "tee", "wget"}
_UPDATES_BY_GIT = {
    *("apply", "checkout", "clone", "merge", "pull", "rebase", "reset", "restore", "stash"),
    "switch",
}


class Mention(NamedTuple):
    path: str
    """Absolute."""
    argument: int
    offset: int
    """Where in that argument the file's own name starts."""


class Found(NamedTuple):
    scripts: list[Mention]
    shell_texts: list[str]
    """What is given to `sh -c`."""


def find_scripts(command: Sequence[str], directory: str) -> Found:
    """Only what is plain without running anything. The files need not exist, or be text."""
    found = Found([], [])
    words = [Word(text, number, 0, text) for number, text in enumerate(command)]
    mentions = _Finder(found.shell_texts).command(words, directory, 0)
    found.scripts.extend(islice(mentions, MAX_SCRIPT_MENTIONS + 1))
    return found


def runs_mpirun(command: Sequence[str], scripts: Sequence[Script]) -> bool | None:
    """Whether it is plain that it does: itself, under `sh -c`, or in one of its shell scripts.

    None if it does only in some branch, while another runs a Python program without it.
    """
    texts = [
        script.content.decode(errors="replace")
        for script in scripts
        if script.path.endswith(_SUFFIXES[1:]) or _SHELL_SCRIPT.match(script.content)
    ]
    if not any(map(_MAY_NAME_MPIRUN.search, (*command, *texts))):
        return False
    always, in_branches = [command], list[Sequence[str]]()
    for text in texts + find_scripts(command, "/").shell_texts:
        plain = without_here_documents(text)
        for step in islice(steps_of(Word(plain, 0, 0, plain)), _MAX_STEPS):
            (in_branches if step.branches else always).append([word.text for word in step.words])
    if any(map(_starts_mpirun, always)):
        return True
    others = [words for words in in_branches if not _starts_mpirun(words)]
    if len(others) == len(in_branches):
        return False
    names = (word.rpartition("/")[2] for words in others for word in words)
    return None if any(name in _LAUNCHERS or _PYTHON.fullmatch(name) for name in names) else True


def _starts_mpirun(words: Sequence[str]) -> bool:
    for position, word in enumerate(words):
        name = word.rpartition("/")[2]
        if _MPIRUN.fullmatch(name):
            # Not `command -v mpirun` or `mpirun --version`.
            return any(not each.startswith("-") for each in words[position + 1 :])
        if name not in _WRAPPERS | _WRAPPERS_WITH_RUN and (position == 0 or _is_known(name)):
            return False
    return False


class _Finder:
    """Walks a command, through shells and launchers, and collects the scripts that it runs."""

    def __init__(self, shell_texts: list[str]) -> None:
        self._shell_texts = shell_texts

    def command(self, words: Sequence[Word], directory: str, depth: int) -> Iterator[Mention]:
        if not words or depth > _MAX_NESTING:
            return
        name, rest = _name(words[0]), words[1:]
        if _SHELL.fullmatch(name):
            yield from self._shell(rest, directory, depth)
        elif _PYTHON.fullmatch(name):
            yield from self._python(rest, directory, depth)
        elif name in _INTERPRETERS:
            for word in rest:
                if word.text == "-e" or not word.text.startswith("-"):
                    yield from _mention(word, directory)
                    return
        elif name in _LAUNCHERS or name in _WRAPPERS:
            yield from self._wrapped(rest, directory, depth, takes_modules=name in _LAUNCHERS)
        elif name in _WRAPPERS_WITH_RUN:
            if rest and rest[0].text == "run":
                yield from self._wrapped(rest[1:], directory, depth, takes_modules=True)
        elif "/" in words[0].text and not _is_installed(words[0].text, directory):
            yield from _mention(words[0], directory)

    def _wrapped(
        self, words: Sequence[Word], directory: str, depth: int, *, takes_modules: bool
    ) -> Iterator[Mention]:
        """Which of a wrapper's flags take values is not known, so its command is told by sight."""
        before = ""
        for position, word in enumerate(words):
            text, flag = word.text, word.text.partition("=")[0]
            if takes_modules and text in ("-m", "--module"):
                return
            if flag in _CHANGES_DIRECTORY:
                directory = ""
            elif flag == text and not text.startswith("-"):
                is_path = "/" in text and not before.startswith("-") and not takes_modules
                if _is_known(_name(word)) or (is_path and text.startswith(".")):
                    yield from self.command(words[position:], directory, depth + 1)
                    return
                if text.endswith(_SUFFIXES):
                    yield from _mention(word, directory)
                    if text.endswith(".py") or not before.startswith("-"):
                        return
            before = text

    def _python(self, words: Sequence[Word], directory: str, depth: int) -> Iterator[Mention]:
        remaining = iter(words)
        for word in remaining:
            if not word.text.startswith("-"):
                yield from _mention(word, directory)
                return
            if not (option := re.fullmatch(r"-[^-cmWX]*([cmWX])(.*)", word.text, re.DOTALL)):
                continue
            value = option[2] or next(remaining, word).text
            if option[1] == "m" and _LAUNCHER_MODULE.fullmatch(value):
                yield from self._wrapped([*remaining], directory, depth, takes_modules=True)
            if option[1] in "cm":
                return

    def _shell(self, words: Sequence[Word], directory: str, depth: int) -> Iterator[Mention]:
        remaining, letters = iter(words), ""
        for word in remaining:
            if word.text.startswith(("-", "+")):
                letters += "" if word.text.startswith("--") else word.text
                if re.fullmatch(r"[-+]\w*[oO]|--rcfile|--init-file", word.text):
                    next(remaining, None)
                continue
            if "c" in letters:
                self._shell_texts.append(word.text)
                yield from self._text(word, directory, depth + 1)
            elif "s" not in letters:
                yield from _mention(word, directory)
            return

    def _text(self, text: Word, directory: str, depth: int) -> Iterator[Mention]:
        outer: list[str] = []
        written: set[str] = set()
        for step in islice(steps_of(text), _MAX_STEPS):
            if step.nesting < len(outer):
                directory = outer[step.nesting]
            outer = (outer + [directory] * step.nesting)[: step.nesting]
            name, rest = (step.words[0].text, step.words[1:]) if step.words else ("", [])
            if name == "git" and not _UPDATES_BY_GIT.isdisjoint(word.text for word in rest):
                return  # The job fetches its own code.
            if name in ("cd", "pushd", "popd"):
                directory = _resolve(rest[0], directory) if len(rest) == 1 else ""
            elif name in (".", "source"):
                # Not the files of an environment, which are the host's or hold secrets.
                if rest and rest[0].text.endswith(_SUFFIXES) and not rest[0].text.startswith("/"):
                    yield from _mention(rest[0], directory)
            else:
                for mention in self.command(step.words, directory, depth):
                    if posixpath.basename(mention.path) not in written:
                        yield mention
            written |= _written_by(step)


def _written_by(step: Step) -> set[str]:
    """The names of the files that it may make, which are then not the submitter's."""
    words = list(step.outputs)
    if len(step.words) > 1 and (name := _name(step.words[0])) in _WRITERS:
        words += step.words[1:]
        # Copying the directory's own script elsewhere leaves it as it is.
        if name in ("cp", "rsync", "scp") and words[-1].text not in (".", "./"):
            words = [*step.outputs, words[-1]]
    return set(map(_name, words))


def _name(word: Word) -> str:
    return word.text.rpartition("/")[2]


def _is_known(name: str) -> bool:
    tools = (_INTERPRETERS, _LAUNCHERS, _WRAPPERS, _WRAPPERS_WITH_RUN)
    return bool(_SHELL.fullmatch(name) or _PYTHON.fullmatch(name)) or any(name in t for t in tools)


def _is_installed(path: str, directory: str) -> bool:
    """Whether the program is installed on the host, and so may differ from the submitter's."""
    own = not path.startswith("/") or (directory and path.startswith(f"{directory}/"))
    return not own and posixpath.basename(posixpath.dirname(path)) in ("bin", "sbin")


def _resolve(word: Word, directory: str) -> str:
    """Empty if it cannot be told. `..` stays, since it may follow a link."""
    path = posixpath.join(directory, word.text)
    if not word.plain or word.text.startswith("-") or not path.startswith("/"):
        return ""
    if len(path) > _MAX_PATH:
        return ""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _mention(word: Word, directory: str) -> Iterator[Mention]:
    path, name = _resolve(word, directory), _name(word)
    if path and name not in ("", ".", "..") and name in word.written:
        yield Mention(path, word.argument, word.offset + word.written.rindex(name))
