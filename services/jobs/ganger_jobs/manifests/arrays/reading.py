"""`--array` and `--parameters`, or the annotations that stand for them."""

from collections.abc import Mapping
from operator import itemgetter

from ganger.errors import GangerError
from ganger_jobs.documents.fields import Fields
from ganger_jobs.manifests.arrays.tables import Table, read_table
from ganger_jobs.model.arrays import indices_of, own_variables, read_range, with_variables
from ganger_jobs.model.spec import ArraySpec, JobSpec
from ganger_jobs.pods.sizes import check_task_sizes
from ganger_jobs.pods.sources import Sources

INDICES, PARAMETERS = "ganger/array", "ganger/parameters"
_LONGEST_NAME = "n" * 63


def read_array(metadata: Fields, sources: Sources) -> ArraySpec | None:
    """Each of the submitter's options takes the place of its annotation."""
    options, marks = sources.options, metadata.child("annotations")
    if not (options.array or options.parameters or marks.has(INDICES) or marks.has(PARAMETERS)):
        return None

    def refuse(cause: str) -> GangerError:
        if options.array:
            return GangerError(metadata.notes.reason, f"--array {options.array!r:.60}: {cause}")
        return marks.error(cause, INDICES)

    # YAML reads a lone index as a number.
    written = options.array or marks.data.get(INDICES)
    try:
        indices, throttle = read_range("" if written is None else str(written))
    except GangerError as error:
        raise refuse(error.message) from None
    table = _table(marks, sources)
    if not (indices or table.rows):
        raise refuse("has no indices, such as 0-49, and there is no table of parameters")
    indices = indices or read_range(f"0-{len(table.rows) - 1}")[0]
    if "," in indices:
        sources.count_copy(len(indices_of(indices)), marks)
    if table.rows and (last := indices_of(indices)[-1]) >= len(table.rows):
        rows = f"the table's rows count from 0 to {len(table.rows) - 1}"
        raise refuse(f"there is no row of parameters for the index {last}: {rows}")
    if both := sorted(options.env.keys() & table.columns):
        raise marks.error(f"--env and the table of parameters both set {both[0]}")
    return ArraySpec(indices, throttle, *table)


def _table(marks: Fields, sources: Sources) -> Table:
    options = sources.options
    if options.parameters:
        sources.count_copy(len(options.parameters), marks)
        return read_table(options.parameters, options.parameters_name or "the parameters")
    if marks.has(PARAMETERS):
        return read_table(marks.text(PARAMETERS), ": ".join(marks.place_of(PARAMETERS)))
    return Table((), ())


def suffix_length(array: ArraySpec | None) -> int:
    """What the last member adds to the array's name."""
    return len(f"-{indices_of(array.indices)[-1]}") if array else 0


def largest_member_bytes(spec: JobSpec, groups: Mapping[str, Fields]) -> int:
    """Check a member that has the longest value of each column, so that no other can fail."""
    array = spec.array
    assert array is not None
    variables = own_variables(array, _LONGEST_NAME, indices_of(array.indices)[-1])
    for place, name in enumerate(array.columns):
        values = map(str.encode, filter(None, map(itemgetter(place), array.rows)))
        variables[name] = max(values, key=len, default=b"").decode()
    return check_task_sizes(with_variables(spec, variables), groups)
