"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in (*project["dependencies"], *project["optional-dependencies"]["postgres"]):
    floor = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
    if not floor:
        raise SystemExit(f"{requirement} has no lowest version")
    print(f"{floor[1]}=={floor[2]}")
