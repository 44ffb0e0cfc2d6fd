"""The manual's examples run, its links lead somewhere, and it covers what the product offers."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from cudaplan_service.cli import cli
from cudaplan_service.settings import load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


EXAMPLES = [part for block in blocks(MANUAL, "console") for part in re.split(r"^\$ ", block, flags=re.M)[1:]]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.partition("\n")[0])
def test_a_command_prints_the_lines_shown(example, run, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, *shown = example.splitlines()
    program, *words = shlex.split(command, comments=True)
    result = run(*words)
    assert program == "cudaplan"
    assert result.exit_code in (0, 1) or shown
    printed = iter(result.output.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.rstrip().split("…")))
        assert any(re.fullmatch(pattern, other.rstrip()) for other in printed), (line, result.output)


@pytest.mark.parametrize("block", blocks(MANUAL, "pycon"))
def test_python_examples(block):
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(block, {}, "manual", None, 0))
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_command_and_flag_is_in_the_manual():
    for name in cli.list_commands(None):
        assert f"cudaplan {name}" in MANUAL
        for parameter in cli.get_command(None, name).params:
            flag = parameter.opts[0]
            assert not flag.startswith("--") or getattr(parameter, "hidden", False) or flag in MANUAL, (
                name,
                flag,
            )


def test_every_setting_is_in_the_manual():
    def names(section):
        for name, value in vars(section).items():
            yield from names(value) if hasattr(value, "__dataclass_fields__") else [name]

    assert [
        name for name in names(load_settings()) if not re.search(rf"[`.]{name}\b|^{name} =", MANUAL, re.M)
    ] == ["home"]


def test_every_finding_code_has_its_entry():
    source = "\n".join(
        path.read_text()
        for folder in ("resolver", "service")
        for path in (ROOT / folder).rglob("*.py")
        # There, `code` is a wheel's GPU code.
        if path.parent.name != "harvest"
    )
    used = set(re.findall(r'(?:Issue\(|code=|_error\(|_rejected\()\s*"([a-z_]+)"', source))
    explained = set(re.findall(r"^### (\w+)$", (ROOT / "docs/findings.md").read_text(), re.M))
    assert len(used) >= 17
    assert used <= explained
