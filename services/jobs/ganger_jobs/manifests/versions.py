"""Which `apiVersion` a kind may have."""

import re

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks import Framework

_CURRENT = "kubeflow.org/v1"
_OLDER = re.compile(r"kubeflow\.org/v1(alpha|beta)\d|xgboostjob\.kubeflow\.org/v1(alpha1)?")


def read_version(framework: type[Framework], document: Fields) -> str:
    """The version that the job is read as. An older one will do if it has the same shape."""
    version = document.word("apiVersion").lower()
    if version in framework.api_versions:
        return version
    served = " or ".join(framework.api_versions)
    if not (_CURRENT in framework.api_versions and _OLDER.fullmatch(version)):
        message = f"{version!r} is not served for {framework.kind}: use {served}"
        raise document.error(message, "apiVersion")
    if not document.child("spec").has(framework.specs_field):
        message = f"a {framework.kind} of {version} without spec.{framework.specs_field}"
        raise document.error(f"{message} has another shape: write it as {_CURRENT}", "apiVersion")
    return _CURRENT
