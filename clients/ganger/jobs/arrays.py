"""Arrays as a client asks for them."""

import json
import os
from collections.abc import Iterable, Mapping
from itertools import groupby

from ganger.errors import invalid, refusal
from ganger.system.files import read_text
from ganger.v1.array_pb2 import ArrayOptions
from ganger.values import arguments
from ganger.values.arguments import PathName, Word

Indices = str | Iterable[int]
"""Text such as "0-49%4", a `range`, or a list of numbers."""
Parameters = PathName | Iterable[Mapping[str, Word]]
"""A file of CSV or JSON lines, or a dictionary of variables for each member."""


def array_options(array: object, parameters: object) -> ArrayOptions | None:
    if array is None and parameters is None:
        return None
    array, parameters = arguments.plain(array), arguments.plain(parameters)
    options = ArrayOptions(indices="" if array is None else _indices(array))
    if isinstance(parameters, str | os.PathLike):
        path = arguments.path("parameters", parameters)
        options.parameters_name = os.fsencode(path).decode(errors="backslashreplace")
        options.parameters = read_text(path)
    elif isinstance(parameters, Iterable) and not isinstance(parameters, Mapping | bytes):
        rows = (arguments.mapping("each of parameters", row) for row in parameters)
        options.parameters_name = "parameters"
        options.parameters = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    elif parameters is not None:
        raise refusal("parameters", "a file's path or a list of dictionaries", parameters)
    if parameters is not None and not options.parameters:
        raise invalid(f"{options.parameters_name}: has no rows of values")
    return options


def _indices(array: object) -> str:
    if isinstance(array, str):
        text = arguments.text("array", array).strip()
    elif isinstance(array, range):
        rising = array if array.step > 0 else array[::-1]
        text = f"{rising[0]}-{rising[-1]}:{rising.step}" if rising else ""
    elif isinstance(array, Iterable) and not isinstance(array, Mapping | bytes):
        indices = sorted({arguments.whole("each of array", each) for each in array})
        runs = (list(run) for _, run in groupby(enumerate(indices), lambda at: at[1] - at[0]))
        text = ",".join(f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
    else:
        raise refusal("array", 'text such as "0-49%4", a range or a list of indices', array)
    if not text:
        raise invalid("the array has no indices: give some, such as 0-49")
    return text
