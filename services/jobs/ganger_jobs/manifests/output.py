"""Where a job's log is also written: `--output`, or else the annotation `ganger/output`."""

from dataclasses import replace

from ganger.runtimes import Runtime
from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.options import SubmitOptions
from ganger_jobs.model.output import fault_in
from ganger_jobs.model.spec import JobSpec

ANNOTATION = "ganger/output"


def with_output(spec: JobSpec, metadata: Fields, options: SubmitOptions) -> JobSpec:
    annotations = metadata.child("annotations")
    key = next((each for each in annotations.data if each.strip().lower() == ANNOTATION), "")
    if not (path := options.output or (key and annotations.word(key))):
        return spec
    if fault := fault_in(path):
        raise annotations.error(fault, key)
    mains = (group.pod.containers[0] for group in spec.groups if group.count)
    if spec.runtime is Runtime.KUBERNETES and not all(each.entrypoint_words for each in mains):
        why = "on Kubernetes a shell copies the output, and it cannot learn an image's entrypoint"
        metadata.obstacle(f"--output needs each main container to have a `command`: {why}")
    return replace(spec, output=path)
