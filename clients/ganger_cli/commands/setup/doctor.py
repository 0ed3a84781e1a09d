"""`ganger doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ganger_cli.output import JsonFlag, print_json, print_table, show

if TYPE_CHECKING:
    from ganger_cli.doctor.findings import Finding

EXIT_PROBLEM, EXIT_UNREACHABLE = 2, 3


def doctor(
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            help="A cluster's or an agent's directory on this host. With none, it looks at the "
            "configured cluster from outside.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find out why a cluster does not work, and say how to mend it. Changes nothing."""
    import asyncio

    from ganger_cli.doctor.examinations import examine_client, examine_directory
    from ganger_cli.doctor.findings import Level

    findings = asyncio.run(examine_directory(directory) if directory else examine_client())
    problems = [each for each in findings if each.level is Level.PROBLEM]
    if as_json:
        keys = ("level", "check", "message", "fix")
        listed = [{key: getattr(each, key) for key in keys} for each in findings]
        print_json({"healthy": not problems, "findings": listed})
    else:
        print_table(
            ["RESULT", "CHECK", "FINDING"], (row for each in findings for row in _rows(each))
        )
        advice = " Mend the first: the rest may follow from it." if len(problems) > 1 else ""
        show("", f"Problems: {len(problems)}.{advice}" if problems else "No problem found.")
    if problems:
        away = any(each.out_of_reach for each in problems)
        raise typer.Exit(EXIT_UNREACHABLE if away else EXIT_PROBLEM)


def _rows(finding: "Finding") -> list[list[str]]:
    level = finding.level.upper() if finding.level == "problem" else finding.level
    fix = [["", "", f"fix: {finding.fix}"]] if finding.fix else []
    return [[level, finding.check, finding.message], *fix]
