"""An annotation of Ganger's is read or refused, and never passed over."""

import pytest

from tests.jobs.manifests.builders import manifest, read, refusal


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("ganger/afer", "did you mean ganger/after?"),
        ("ganger/after_any", "did you mean ganger/after-any?"),
        (" Ganger/Work-Dir", "did you mean ganger/workdir?"),
        ("ganger/arrays", "did you mean ganger/array?"),
        ("ganger/notify_on", "did you mean ganger/notify-on?"),
        ("ganger/time", "there are after"),
    ],
)
def test_an_unknown_annotation_is_refused(key, hint):
    document = manifest()
    document["metadata"]["annotations"] = {key: "x", "example.org/after": "y"}
    said = refusal(document)
    assert key.strip() in said and hint in said


@pytest.mark.parametrize(
    ("on_pod", "marks"), [(True, "annotations"), (True, "labels"), (False, "labels")]
)
def test_a_misplaced_annotation_is_refused_unless_the_job_has_it_too(on_pod, marks):
    document = manifest()
    owner = document["spec"]["tfReplicaSpecs"]["Worker"]["template"] if on_pod else document
    owner.setdefault("metadata", {})[marks] = {"ganger/array": "0-3"}
    assert "is read only in the job's own metadata.annotations" in refusal(document)
    document["metadata"]["annotations"] = {"ganger/array": "0-3"}
    assert read(document).spec.array.indices == "0-3"
