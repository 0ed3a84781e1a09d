"""Manifests may have every field that Kubernetes' own client knows."""

import re

from kubernetes_asyncio.client import models

from ganger_jobs.documents.schema import shapes


def test_the_schema_has_the_fields_of_the_clients_models():
    pending, seen = ["V1PodTemplateSpec", "V1ConfigMap", "V1Secret", "V2MetricSpec"], set()
    while pending:
        seen.add(name := pending.pop())
        model = getattr(models, name, None) or getattr(models, f"Core{name}")
        for attribute, kind in model.openapi_types.items():
            inner = "".join(re.findall(r"V\d\w+", kind))
            assert shapes()[name[2:]][model.attribute_map[attribute]] == inner[2:]
            if inner and inner not in seen:
                pending.append(inner)
    assert "V1VolumeMount" in seen
