"""The labels by which a job can be selected."""

from collections.abc import Mapping

from ganger.jobs.labels import MAX_LABELS, fault_in_label
from ganger_jobs.documents.fields import Fields


def read_labels(metadata: Fields, requested: Mapping[str, str]) -> dict[str, str]:
    """The submitter's go over the manifest's. One that no selector could name is left out."""
    labels = dict(requested)
    if not metadata.has("labels"):
        return labels
    written = metadata.child("labels")
    for key, value in written.data.items():
        text = str(value).lower() if isinstance(value, bool) else "" if value is None else value
        name, text = key.strip(), str(text).strip()
        fault = fault_in_label(name, text)
        if len(labels) >= MAX_LABELS and name not in labels:
            fault = f"only {MAX_LABELS} labels can"
        if fault:
            written.warn(f"cannot select the job: {fault}", key)
        else:
            labels.setdefault(name, text)
    written.skip_all()
    return labels
