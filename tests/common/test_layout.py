"""What import-linter does not hold of the code's layout."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
GENERATED = ROOT / "clients/ganger/v1"


def test_no_package_has_more_than_sixteen_modules_loose():
    files = (path for top in ("clients", "services") for path in (ROOT / top).rglob("*.py"))
    modules = Counter(path.parent for path in files if path.parent != GENERATED)
    assert len(modules) > 8
    assert {package: count for package, count in modules.items() if count > 16} == {}
