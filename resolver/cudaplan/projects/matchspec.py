"""One conda MatchSpec: `channel::name=version=build`, `name version build`, or `name[version=…, build=…]`."""

import re

from cudaplan.errors import shown
from cudaplan.model.project import Entry
from cudaplan.projects.pep508 import MAX_LENGTH
from cudaplan.projects.ranges import conda_range
from cudaplan.projects.strings import Located

_SPEC = re.compile(
    r"\s*(?P<head>(?:(?P<channel>\S+?):[\w-]*:)?(?P<name>\w[\w.+-]*))\s*"
    r"(?P<tail>(?P<rest>[\w\s.*+!<>=~,|()^$-]*)(?:\[(?P<keys>[^\]]*)\])?)\s*"
)
_PACKAGE_FILE = re.compile(
    r"(?:.*[/\\])?(?P<name>[\w.+-]+)-(?P<version>[^-]+)-(?P<build>[^-]+)\.(?:conda|tar\.bz2)(?:#\S*)?"
)
_VERSION_AND_BUILD = re.compile(
    r"(?P<version>[<>=!~]*[^\s=]+(?:(?<=[<>=!~,|])=+[^\s=]+)*)(?:[\s=]+(?P<build>\S+))?"
)
_KEY = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\s]*))""")


def read_spec(item: Located) -> Entry:
    text = item.value.strip()
    if len(text) > MAX_LENGTH:
        raise item.error(f"a package specification is over {MAX_LENGTH} characters long.")
    if ("://" in text or text.endswith((".conda", ".bz2"))) and (file := _PACKAGE_FILE.fullmatch(text)):
        allowed = conda_range(file["version"])
        return Entry(file["name"].lower(), "conda", text, item.place, allowed, url=text, build=file["build"])
    spec = _SPEC.fullmatch(item.value)
    # Spaces around operators and commas separate nothing.
    rest = re.sub(r"\s*([,|])\s*|([<>=!~])\s+", r"\1\2", spec["rest"].strip()) if spec else ""
    split = _VERSION_AND_BUILD.fullmatch(rest)
    if spec is None or (rest and (split is None or not re.search(r"[\d*]", split["version"]))):
        raise item.error(f"{shown(text)} is not a conda package specification, such as `numpy=1.26`.")
    version, build = split.group("version", "build") if split else ("", None)
    if build and re.fullmatch(r"=[^=,|*]+", version):
        # Beside a build string, `=1.2` is exact.
        version = version[1:]
    keys = {key: "".join(values) for key, *values in _KEY.findall(spec["keys"] or "")}
    tail = spec["tail"].rstrip()
    start = spec.start("tail") if tail else spec.end("head")
    return Entry(
        spec["name"].lower(),
        "conda",
        text,
        item.place,
        conda_range(keys.get("version", version)),
        name_at=item.span(*spec.span("head")),
        version_at=item.span(start, start + len(tail)),
        channel=keys.get("channel", spec["channel"]),
        build=keys.get("build", build),
    )
