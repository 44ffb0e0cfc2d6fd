"""Inventories as tools print them and people save them. Those in inventories/ are from a real Slurm 22.05."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudaplan.catalog import shipped
from cudaplan.errors import InputError
from cudaplan.fleet.hostlist import compress, expand
from cudaplan.fleet.inventory import read_inventory
from cudaplan.fleet.nodes import nodes_of
from cudaplan.model.stack import Stack

CAPTURED = Path(__file__).parent / "inventories"
CLEAN = "host,gpu,driver\nn1,Tesla K80,470.82\nn2,Tesla T4,550.90\nn2,NVIDIA A100-SXM4-80GB,550.90\n"
MEANT = {"n1": ("3.7", "470.82"), "n2": ("7.5 8.0", "550.90")}
SMI = "name, driver_version"
PLACEHOLDERS = {"NVIDIA Graphics Device", "NVIDIA DGX Display"}


def read(content):
    return nodes_of(read_inventory(content, shipped()), Stack(), shipped())


def seen(content):
    return {
        name: (" ".join(sorted({str(gpu.capability) for gpu in has.gpus})), has.driver and str(has.driver))
        for name, _, has, _ in read(content).readable
    }


def kubernetes_node(name, labels, gpus="1"):
    return {
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"} | labels,
        },
        "status": {"capacity": {"cpu": "8"} | ({"nvidia.com/gpu": gpus} if gpus else {})},
    }


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark, CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell's >": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "European Excel": (
        "sep=;\nGPUs für Köln;;\n;;\n" + CLEAN.replace(",", ";").replace(".", ",") + ";;\n"
    ).encode("cp1252"),
    "Export-Csv": "#TYPE Selected.Object\n"
    + "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()),
    "empty columns": "".join(f",{row},,\n" for row in CLEAN.splitlines()),
    "odd spaces": CLEAN.replace(" ", "\u00a0").replace(",", " \u200b, "),
    "text guards": CLEAN.replace("470.82", '="470.82"').replace("550.90", "'550.90"),
    "pasted from a chat": "```csv\n" + CLEAN.replace("Tesla K80", "\x1b[32mTesla K80\x1b[0m") + "```\n",
    "no header": CLEAN.partition("\n")[2],
    "title that is a heading": "GPUs\n\n" + CLEAN,
    "comments": "# ours\n" + CLEAN + "# n3,H100,\n",
    "other order and words": "Driver Version;GPUs;GPU Model;Model;Host Name\n"
    "470.82;2;k80;R730;n1\n550.90;8;4x T4 + a100;R750;n2\n",
    "name is the host": "Name,Card 1,Card 2,Driver\nn1,K80,,470.82\nn2,T4,A100,550.90\n",
    "remark over two lines": 'host,remark,gpu,driver\nn1,"old,\nloud",K80,470.82\nn2,19" rack,"T4, A100",550.90\n',
    "Markdown": "| host | gpu | driver |\n|---|:--|---|\n| n1 | K80 | 470.82 |\n| n2 | T4 / A100 | 550.90 |\n",
    "aligned": "HOST  GPU        DRIVER\nn1    Tesla K80  470.82\nn2    T4 + A100  550.90\n",
    "single spaces": "host gpu driver\nn1 Tesla K80 470.82\nn2 T4 550.90\nN2 A100 550.90\n",
    "capabilities from a spreadsheet": "node;compute_cap;driver\nn1;3,7;470.82\nn2;7,50;550.90\nn2;8;550.90\n",
    "pdsh": f"n2: {SMI}\nn1: {SMI}\nn2: Tesla T4, 550.90\nn1: Tesla K80, 470.82\nn2: NVIDIA A100-PCIE-40GB, 550.90\n",
    "pdsh, bare": "n1: 0, Tesla K80, 470.82, 11441 MiB\nn2: 0, Tesla T4, 550.90, 15360 MiB\nn2: 1, A100, 550.90, 40960 MiB\n",
    "pdsh, PCI ids": "n1: 0x102D10DE, 470.82\nn2: 0x1EB810DE, 550.90\nn2: 0x20B010DE, 550.90\n",
    "clush -b": "{0}\nn1\n{0}\nTesla K80, 470.82\n{0}\nn2 (1)\n{0}\nTesla T4, 550.90\nA100, 550.90\n".format(
        "-" * 15
    ),
    "pdsh, first contact": "n1: Warning: Permanently added 'n1,10.0.0.1' (ECDSA) to the list of known hosts.\n"
    " n1:\u00a0Tesla K80, 470.82\nn2: Tesla T4, 550.90\nn2: A100, 550.90\n",
    "Ansible": "[WARNING]: Platform linux on host n1\nn1 | CHANGED | rc=0 >>\nTesla K80, 470.82\n"
    "n2 | CHANGED | rc=0 >>\nTesla T4, 550.90\nA100, 550.90\n",
    "drivers as packages name them": "IP,Primary GPU,Second GPU,Installed driver\n"
    "n1,K80,,470.82-0ubuntu1\nn2,T4,A100,550.90 (CUDA 12.4)\n",
    "an address beside the host": "ip,host,gpu,drv\n10.0.0.1,n1,K80,v470.82\n10.0.0.2,n2,T4 + A100,550.90-1.el9\n",
    "host column, header repeated": f"host, {SMI}\nn1, Tesla K80, 470.82\nhost, {SMI}\nn2, Tesla T4, 550.90\nn2, A100, 550.90\n",
    "host on the header too": f"n1,{SMI}\nn1,Tesla K80, 470.82\nn2,{SMI}\nn2,Tesla T4, 550.90\nn2,A100, 550.90\n",
    "JSON list": '[{"Host": "n1", "GPU": "K80", "Driver": 470.82}, {"host": "n2", "gpus": ["T4", "A100"], "driver": 550.90}]',
    "JSON by host": '// ours\n{"n1": {"gpu": "K80", "driver": "470.82"}, "n2": {"gpu": "T4, A100", "driver": "550.90"}}',
    "JSON lines": '{"host": "n1", "gpu": "K80", "driver": "470.82"}\n{"host": "n2", "gpu": "T4+A100", "driver": "550.90"}\n',
    "JSON nested": '{"site": "lab", "nodes": [{"name": "n1", "gpu": {"model": "K80", "driver": "470.82"}},'
    '{"name": "n2", "driver": "550.90", "gpus": [{"name": "T4", "count": 2}, {"name": "A100"}]}]}',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_one_inventory_reads_the_same(spelling):
    assert read(SPELLINGS[spelling]).unreadable == []
    assert seen(SPELLINGS[spelling]) == MEANT


def test_hosts_that_are_named_after_their_gpus_stay_hosts():
    assert seen("t4,T4,535\na100,A100,550\n") == {"t4": ("7.5", "535"), "a100": ("8.0", "550")}


def test_one_run_of_nvidia_smi_is_one_node():
    text = f"{SMI}\nTesla T4, 550.90\nA100, 550.90\n{SMI}\nH100, 550.90\n"
    assert seen(text) == {"line 2": ("7.5 8.0", "550.90"), "line 5": ("9.0", "550.90")}


def test_a_reported_capability_settles_an_unknown_or_mistaken_name():
    text = "host,name,compute_cap\na,NVIDIA Graphics Device,9.0\nb,Tesla T4,8.6\n"
    assert seen(text) == {"a": ("9.0", None), "b": ("8.6", None)}
    assert "the facts say 7.5" in read(text).notes[0]


@pytest.mark.parametrize("name", ["scontrol.txt", "sinfo-nodes.txt", "sinfo-partitions.txt"])
def test_slurm_as_it_prints_itself(name):
    content = (CAPTURED / name).read_bytes()
    kinds = {
        "a08": "7.5 8.0",
        "a09": "7.5 8.0",
        "a10": "7.5 8.0",
        "b1": "10.0",
        "k01": "3.7",
        "k02": "3.7",
        "v1": "7.0",
    }
    assert seen(content) == {node: (kind, None) for node, kind in kinds.items()}
    assert [row.node for row in read(content).unreadable] == ["plain"]
    assert [row.node for row in read(content).without_gpu] == ["cpu1", "cpu2"]


def test_sinfo_with_no_header():
    assert list(seen((CAPTURED / "sinfo-bare.txt").read_bytes())) == ["a08", "a09", "a10", "b1", "k01", "k02"]


def test_a_gres_that_sinfo_cut_short_is_never_read_as_another_gpu():
    left_out = read((CAPTURED / "sinfo-narrow.txt").read_bytes()).unreadable
    assert [row.node for row in left_out if "cut short" in row.reason] == ["a08", "a09", "a10"]
    for gres in ("gpu:a10", "gpu:t4:2,gp"):
        assert "cut short" in read(f"NODELIST GRES\nn1 {gres}\n").unreadable[0].reason
    assert seen("NODELIST|GRES\nn1|gpu:a100:4(S:0,2),mps:400\n") == {"n1": ("8.0", None)}


def test_kubernetes_nodes_by_each_kind_of_label():
    older = {
        f"nvidia.com/cuda.driver.{part}": n for part, n in (("major", "470"), ("minor", "82"), ("rev", "01"))
    }
    nodes = [
        kubernetes_node("mig", {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb-SHARED", **older}),
        kubernetes_node(
            "new",
            {
                "nvidia.com/gpu.product": "NVIDIA-Graphics-Device",
                "nvidia.com/gpu.compute.major": "10",
                "nvidia.com/gpu.compute.minor": "0",
                "nvidia.com/cuda.driver-version.full": "580.65.06",
            },
        ),
        kubernetes_node("gke", {"cloud.google.com/gke-accelerator": "nvidia-l4"}),
        kubernetes_node("eks", {"node.kubernetes.io/instance-type": "g4dn.xlarge"}),
        kubernetes_node("control", {"node.kubernetes.io/instance-type": "m5.large"}, gpus=None),
        kubernetes_node("bare", {}),
    ]
    text = json.dumps({"apiVersion": "v1", "items": nodes, "kind": "List", "metadata": {}}, indent=4)
    expected = {
        "mig": ("8.0", "470.82.01"),
        "new": ("10.0", "580.65.06"),
        "gke": ("8.9", None),
        "eks": ("7.5", None),
    }
    assert seen(text) == expected
    (bare,) = read(text).unreadable
    assert '"name": "bare"' in text.splitlines()[bare.line + 2]
    assert [row.node for row in read(text).without_gpu] == ["control"]
    assert seen(json.dumps(nodes[2])) == {"gke": ("8.9", None)}


@pytest.mark.parametrize(
    ("row", "node", "said"),
    [
        ("x,RTX 3900,535", "x", "not a known GPU"),
        ("x,MI300X,", "x", "not an NVIDIA GPU"),
        ("x,T4,53510405", "x", "not a driver version"),
        ("x,,535", "x", "names no GPU"),
        ("x,T4,470,82", "x", "4 cells"),
        (",T4,535", None, "names no host"),
        ("x[1-,T4,535", None, "not a whole host list"),
        ("x[1-999999999],T4,535", None, "over 200,000 hosts"),
        ("Total: 2", "Total: 2", "names no GPU"),
    ],
)
def test_a_row_that_cannot_be_read_is_listed_with_its_line(row, node, said):
    text = f"Title\n\n{CLEAN}\n{row}\n"
    (left_out,) = read(text).unreadable
    assert (left_out.node, left_out.line, said in left_out.reason) == (node, 8, True)
    assert seen(text) == MEANT


@pytest.mark.parametrize(
    ("row", "said"), [("n2,Voodoo,550.90", "not a known GPU"), ("n2,T4,535", "different drivers")]
)
def test_one_bad_row_leaves_out_its_whole_node(row, said):
    assert list(seen(f"{CLEAN}{row}\n")) == ["n1"]
    assert said in read(f"{CLEAN}{row}\n").unreadable[0].reason


def test_hosts_that_pdsh_could_not_ask_are_listed():
    text = (
        "pdsh@login: n3: ssh exited with exit code 255\n"
        + SPELLINGS["pdsh"]
        + "n4: NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
    )
    assert [(row.node, row.line) for row in read(text).unreadable] == [("n3", 1), ("n4", 7)]
    assert seen(text) == MEANT


def test_hosts_that_ansible_could_not_ask_are_listed():
    text = (
        SPELLINGS["Ansible"] + 'n3 | FAILED | rc=127 >>\nn4 | UNREACHABLE! => {\n    "changed": false,\n}\n'
    )
    assert {row.node for row in read(text).unreadable} == {"n3", "n4"}
    assert seen(text) == MEANT


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("CentOS Linux 7 (Core)", ("linux", "2.17")),
        ("Ubuntu 22.04.4 LTS", ("linux", "2.35")),
        ("Amazon Linux 2", ("linux", "2.26")),
        ("Gentoo", ("linux", None)),
        ("WSL2 on Windows 11", ("linux", None)),
        ("W10", ("windows", None)),
        ("macOS 14", None),
        ("FreeBSD", None),
    ],
)
def test_the_os_column(system, expected):
    found = [node.equipment for node in read(f"host,gpu,os\nn1,T4,{system}\n").readable]
    assert next(((has.os, has.glibc and str(has.glibc)) for has in found), None) == expected


def test_an_unknown_name_gets_a_suggestion_only_where_one_is_like_it():
    near, far = read("host,gpu\nn1,RTX 3900\nn2,broken\n").unreadable
    assert ("RTX 3090" in near.fix, far.fix) == (True, None)


def test_rows_above_the_header_are_not_dropped_in_silence():
    assert read(f"n0,H100,580\n{CLEAN}").notes == ["Line 1 is above the header, and was taken for a title."]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b" \n", "empty"),
        (b"host,gpu,driver\n", "no nodes"),
        (b"PK\x03\x04\x14\x00\x06\x00", "save it as CSV"),
        (b"host,driver\nk1,470.82\n", "line 1 has no column of GPUs"),
        (b"host,rack\nn1,left\n", "No column of GPUs"),
        (b'host,gpu\nn1,"T4\nn2,T4\n', "quote that opens on line 2"),
        (b'[{"host": "n1",\n"gpu": }]', "not valid JSON, at line 2"),
        (b'{"items": [{"metadata": {}}', "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nall* up infinite 2 idle n[1-2]\n", "sinfo -N -o"),
        (b"NAME STATUS ROLES AGE VERSION\nn1 Ready <none> 1d v1.31\n", "-o json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_a_message_that_names_the_cause(content, said):
    with pytest.raises(InputError, match=said):
        read(content)


@given(
    st.sampled_from([text for text in SPELLINGS.values() if isinstance(text, str)]),
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 5), st.text('",;:[]{}\n\t -1a\ud800', max_size=3)),
        max_size=4,
    ),
)
def test_a_damaged_inventory_is_read_or_refused(text, edits):
    for start, length, new in edits:
        text = text[:start] + new + text[start + length :]
    try:
        nodes = read(text)
    except InputError:
        return
    assert nodes.readable or nodes.unreadable or nodes.without_gpu


ANY_NODE = st.tuples(
    st.lists(st.sampled_from([p for p in shipped().gpus if p.capability.major > 5 and p.pci_ids and not p.machine
                              and p.name not in PLACEHOLDERS]), min_size=1, max_size=2),
    st.sampled_from(["470.82", "535.104.05", "550.90", "580"]),
)  # fmt: skip


@given(
    nodes=st.dictionaries(
        st.from_regex(r"[a-z]{1,4}-?[0-9]{1,3}", fullmatch=True), ANY_NODE, min_size=1, max_size=5
    ),
    order=st.permutations(["host", "gpu", "driver", "remark"]),
    form=st.sampled_from([",", ";", "\t", "|", "json", "pdsh"]),
    case=st.sampled_from([str, str.upper, str.title]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "\n", "Our GPUs, May\n\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_fleet_reads_back_however_it_is_saved(nodes, order, form, case, quoting, title, ending, encoding):
    rows = [
        {"host": host, "gpu": product.name, "driver": driver, "remark": 'Köln; 19", left'}
        for host, (products, driver) in nodes.items()
        for product in products
    ]
    if form == "json":
        text = json.dumps([{case(key): row[key] for key in order} for row in rows], indent=1)
    elif form == "pdsh":
        text = "".join("{host}: {0}\n{host}: {gpu}, {driver}\n".format(SMI, **row) for row in rows)
    else:
        table = io.StringIO()
        writer = csv.writer(table, delimiter=form, quoting=quoting, lineterminator="\n")
        writer.writerows([map(case, order), *([row[key] for key in order] for row in rows)])
        text = title + table.getvalue()
    assert seen(text.replace("\n", ending).encode(encoding)) == {
        host: (" ".join(sorted({str(product.capability) for product in products})), driver)
        for host, (products, driver) in nodes.items()
    }


def test_host_lists_are_written_as_slurm_writes_them():
    assert expand("r[1-2]n[08-09,11],login") == [
        "r1n08",
        "r1n09",
        "r1n11",
        "r2n08",
        "r2n09",
        "r2n11",
        "login",
    ]
    assert compress(["n10", "n08", "n09", "n12", "login", "k1"]) == "k1,login,n[08-10,12]"


@given(st.sets(st.from_regex(r"[ab]-?[0-9]{0,3}x?", fullmatch=True), min_size=1))
def test_a_compressed_list_expands_to_the_same_hosts(hosts):
    assert sorted(expand(compress(hosts))) == sorted(hosts)
