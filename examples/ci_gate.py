"""Fail a CI job unless a project's dependency files, as they are, run on every node of a cluster.

Usage: python ci_gate.py SERVER INVENTORY requirements.txt [the files that it includes...]
"""

import sys
from pathlib import Path

from cudaplan import CudaplanError
from cudaplan_service.client import Client


def main(server: str, inventory: str, *files: str) -> int:
    project = [{"name": name, "text": Path(name).read_text("utf-8-sig")} for name in files]
    nodes = Path(inventory).read_bytes()
    with Client(server) as client:
        gpus = sorted({gpu.capability for group in client.fleet(nodes).groups for gpu in group.gpus})
        ported = client.port(project=project, gpus=gpus)
        for change in ported.changes:
            print(f"{change.file}: {change.before or 'add'} -> {change.after or 'remove'}: {change.why}")
        if ported.status != "ok" or ported.changed or not ported.plan or not ported.plan.request:
            print(*(finding.message for finding in ported.findings if finding.severity != "note"), sep="\n")
            return 1
        # The files suit every GPU. Each node's own driver must run what they install, too.
        fleet = client.fleet(nodes, **vars(ported.plan.request) | {"gpus": ()})
    for row in fleet.unserved:
        print(f"{inventory}:{row.line}: {row.node or 'a row'}: {row.reason}")
    print(f"{files[0]} runs on {sum(len(group.nodes) for group in fleet.groups)} nodes.")
    return 0 if fleet.status == "ok" else 1


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    try:
        sys.exit(main(*sys.argv[1:]))
    except (CudaplanError, OSError, UnicodeError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
