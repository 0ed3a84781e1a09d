"""The site file."""

import asyncio
import re
from pathlib import Path

import pytest

from ganger.errors import GangerError
from ganger_jobs import site_file
from ganger_jobs.site import Site, read_site
from tests.agent.harness import eventually
from tests.jobs.manifests.builders import env, main_of, manifest, read


def test_an_empty_file_is_no_site_at_all():
    assert read_site("# nothing yet\n", "site.yaml") == Site()


def test_the_example_in_the_docs_is_valid():
    page = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    site = read_site(re.search(r"## The site file.*?```yaml\n(.*?)```", page, re.S)[1], "docs")
    assert [key for key, value in vars(site).items() if not value] == ["exposure"]


async def test_the_file_is_kept_from_other_users_however_it_is_written(tmp_path, monkeypatch):
    def put_in_place(text):
        (draft := tmp_path / "draft").write_text(text)
        draft.chmod(0o664)
        draft.replace(path)

    def is_private():
        return path.stat().st_mode & 0o777 == 0o600

    path, file = tmp_path / "site.yaml", site_file.SiteFile(tmp_path)
    assert file.read() == Site()
    path.write_text("env: {A: a}")
    assert is_private()
    put_in_place("env: {A: b}")
    assert file.read().env == {"A": "b"} and is_private()
    put_in_place("env: {A: c}")
    assert site_file.SiteFile(tmp_path) and is_private() and "A: c" in path.read_text()
    put_in_place("env: {A: d}")
    monkeypatch.setattr(site_file, "RECHECK_SECONDS", 0.01)
    watching = asyncio.create_task(file.keep_private())
    await eventually(is_private)
    watching.cancel()


def test_an_image_is_found_by_name_then_without_its_tag_then_by_pattern():
    names = ["r:5000/*", "r:5000/a", "r:5000/a:1"]
    text = "images:\n" + "".join(f'  "{name}": {{workingDir: "{name}"}}\n' for name in names)
    site = read_site(text, "site.yaml")
    asked = ["r:5000/b", "r:5000/a:2@sha256:0", "r:5000/a:1"]
    assert [site.image(name).working_directory for name in asked] == names
    assert site.image("other") is None


def test_the_manifest_overrides_the_image_which_overrides_the_site():
    image = {"env": {"PATH": "/venv/bin", "B": "image", "C": "image"}, "workingDir": "/app"}
    site = {"env": {"A": "site", "B": "site"}, "images": {"img": image}}
    main = main_of(manifest(env=env(C="manifest")), site=site, path="/bin")
    assert [main.env[name] for name in "ABC"] == ["site", "image", "manifest"]
    assert (main.env["PATH"], main.working_directory) == ("/venv/bin", "/app")


def test_gpus_bring_the_cpu_and_memory_that_were_not_asked_for():
    site = {"defaults": {"perGpu": {"cpu": 4, "memory": "1Gi"}}}
    document = manifest(resources={"limits": {"nvidia.com/gpu": 2, "cpu": 1}})
    assert read(document, site=site).spec.groups[0].resources == {
        "gpu": 2,
        "vcores": 1,
        "memory": 2048,
    }
    assert read(manifest(), site=site).spec.groups[0].resources == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("claim: {a: /a}", "site.yaml: claim: unknown field (did you mean claims?)"),
        ("claims: {a: relative}", "claims.a: must be an absolute path"),
        ("secrets: {hf: {token: x}}", "secrets.hf.token: unknown field"),
        ("images: {a: {entrypoint: python}}", "images.a.entrypoint: must be a list"),
        ("priorityClasses: {a: high}", "priorityClasses.a: must be a whole number"),
        ("defaults: {perGpu: {disk: 1}}", "takes only cpu and memory"),
        ("a: 1\n---\nb: 1", "only one document"),
    ],
)
def test_mistakes_are_refused(text, message):
    with pytest.raises(GangerError, match=re.escape(message)):
        read_site(text, "site.yaml")
