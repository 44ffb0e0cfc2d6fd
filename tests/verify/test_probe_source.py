import ast
import re
import sys

import pytest

from cudaplan_service.verify.environment import PROBE_SOURCE
from cudaplan_service.verify.probe import comparison
from cudaplan_service.verify.probe.packages import CHECKS


@pytest.mark.parametrize("path", sorted(PROBE_SOURCE.glob("*.py")), ids=lambda path: path.name)
def test_the_probe_is_python_36_and_imports_only_what_it_checks_and_the_standard_library(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names <= {"torch", "numpy", *CHECKS}
    # Annotations are evaluated there, so `list[str]` and `str | None` would stop it.
    assert not re.search(r"\b(list|dict|tuple|set)\[|\| None|__future__", path.read_text())


def test_the_kernel_and_its_twin_agree_on_the_block():
    assert f"#define REFERENCE_BLOCK {comparison.BLOCK}\n" in (PROBE_SOURCE / "reference.cuh").read_text()
