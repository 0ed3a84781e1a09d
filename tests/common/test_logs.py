import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

TEXT = "\x1b[2J\x7f\x9b\u202e\nFAKE"
PREAMBLE = """
import logging, sys
from ganger_common.core.interface import Note
from ganger_common.process.logs import log, log_notes, logging_as
with logging_as("test"):
"""
EVERY_WAY = f"""{PREAMBLE}
    log.warning("said", name={TEXT!a})
    log_notes([Note("noted", {{"name": {TEXT!a}}})])
    logging.getLogger("library").error({TEXT!a}, exc_info=ValueError({TEXT!a}))
"""


def test_json_lines_hold_users_text_whole_and_no_control_character():
    done = subprocess.run([sys.executable, "-c", EVERY_WAY], capture_output=True, check=True)
    lines = done.stderr.decode().split("\n")[:-1]
    assert all(map(str.isprintable, lines))
    said, noted, library = map(json.loads, lines)
    assert said["name"] == noted["name"] == library["event"] == TEXT


def test_a_terminal_is_shown_users_text_and_does_not_obey_it():
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        subprocess.run([sys.executable, "-c", EVERY_WAY], stderr=theirs, check=True)
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while True:
                shown += terminal.read(4096)
    assert shown.count(b"FAKE") == 4
    for obeyed in ("\x1b[2J", "\x7f", "\x9b", "\u202e", "\nFAKE"):
        assert obeyed not in shown.decode()


def test_a_log_that_nobody_reads_holds_nothing_up_and_says_what_it_lost():
    program = f"""{PREAMBLE}
    for _ in range(1000):
        log.info("x" * 10_000)
    print("done", flush=True)
    sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        assert process.stdout.readline() == b"done\n"
        kept = 0
        while "lines" not in (line := json.loads(process.stderr.readline())):
            kept += 1
        process.stdin.close()
    assert kept + line["lines"] == 1000
    assert kept < 500
