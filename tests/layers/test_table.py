"""The table in docs/layers.md has every layer, and claims only checks that exist."""

import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from minicaffe.layers import registry
from tests.harness import checks_of

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "layers.md").read_text("utf-8")
ROWS = re.findall(r"^\| `(\w+)` \|.*\| (.+?) \| (.+?) \|$", PAGE, re.MULTILINE)


def built_in(package="minicaffe."):
    factories = registry._factories.items()
    return {name for name, factory in factories if factory.__module__.startswith(package)}


def test_the_table_has_each_layer_once_in_order():
    names = [name for name, _, _ in ROWS]
    assert sorted(names) == sorted(built_in())
    assert names == sorted(names, key=str.lower)


def test_the_table_claims_only_checks_that_exist():
    checked = defaultdict(set)
    for path in HERE.glob("test_*.py"):
        if re.search(r"^test_layer = ", path.read_text("utf-8"), re.MULTILINE):
            for case in import_module(f"tests.layers.{path.stem}").CASES:
                checks = set(checks_of(case))
                if "recording" in checks and case.caffe_job["backward"]:
                    checks.add("recorded gradient")
                for layer in case.plan.layers:
                    checked[layer.type] |= checks
    data_layers = built_in("minicaffe.layers.data.")  # tests/data has their tests
    for name, values, gradient in ROWS:
        claims = {
            "recording": "Caffe" in values,
            "formula": "formula" in values,
            "recorded gradient": "Caffe" in gradient,
            "gradient": "differences" in gradient,
        }
        claimed = {check for check, made in claims.items() if made}
        assert name in data_layers or (claimed and claimed <= checked[name]), name
