"""Each of these inventories is read right, or says what it could not read."""

import io
import json
import zipfile

import openpyxl
import pytest

from cudaplan.errors import InputError
from cudaplan.fleet.hostlist import as_host_list, expand
from tests.fleet.test_inventories import CAPTURED, MEANT, read, seen
from tests.support.live_app import live


def test_a_stray_quote_swallows_no_row():
    content = (CAPTURED / "quote.csv").read_bytes()
    assert seen(content) == {
        "a": ("8.0", "550"),
        "b": ("3.7", "470"),
        "c": ("7.5", "550"),
        "d": ("9.0", "550"),
    }
    assert "quote on line 2" in read(content).notes[0]
    assert list(seen('host;gpu;notes\na;T4;"old\nb;K80;19"\n')) == ["a", "b"]
    assert list(seen('host,gpu,notes\na,T4,"old,\nloud, hot, dusty"\n')) == ["a"]


def test_a_second_gpu_and_a_system_are_read(plan):
    content = (CAPTURED / "columns.csv").read_bytes()
    assert seen(content) == {"ws1": ("6.1 8.9", "580.88")}
    assert plan(content).groups[0].plan.os == "windows"


@pytest.mark.parametrize("heading", ["GPU #2", "gpu_b", "Graphics (slot 2)", "Zweite Grafikkarte"])
def test_any_column_that_is_headed_as_a_gpu_and_holds_one_is_read(heading):
    rows = "".join(f"n{n},T4,\n" for n in range(200))
    assert seen(f"host,gpu,{heading}\n{rows}last,T4,K80\n")["last"] == ("3.7 7.5", None)


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("Platform", "Win 11", ("windows", None)),
        ("OS Version,OS", "22.04,Ubuntu", ("linux", "2.35")),
        ("Betriebssystem", "CentOS 7", ("linux", "2.17")),
    ],
)
def test_a_system_is_known_by_its_cells(columns, cells, expected):
    (node,) = read(f"host,gpu,{columns}\nn1,T4,{cells}\n").readable
    assert (node.equipment.os, node.equipment.glibc and str(node.equipment.glibc)) == expected


def test_a_version_alone_is_not_taken_for_linux():
    assert "names no system" in read("host,gpu,OS Version\nn1,T4,11\n").unreadable[0].reason


def test_a_column_that_might_matter_is_named_and_others_are_not():
    text = "host,gpu,Planned GPU,GPU memory,rack,Version\nn1,T4,H100,16 GB,12,550.54\n"
    assert seen(text) == {"n1": ("7.5", None)}
    assert [note.split("'")[1] for note in read(text).notes] == ["Planned GPU", "Version"]


@pytest.mark.parametrize(
    ("cell", "hosts"),
    [
        *((f"gpu08{mark}gpu10", "gpu08 gpu09 gpu10") for mark in ("-", " - ", "–", "..", " to ", "~")),
        ("gpu{08..10}", "gpu08 gpu09 gpu10"),
        ("gpu[08:10]", "gpu08 gpu09 gpu10"),
        ("r1-n9-r1-n10", "r1-n9 r1-n10"),
        ("n1.lab.org-n2.lab.org", "n1.lab.org n2.lab.org"),
        ("n1-n2, n7; m[1-2] and k1", "n1 n2 n7 m1 m2 k1"),
        *((name, name) for name in ("r1-n2", "n2-n1", "ip-10-0-1-12", "a100-a40x", "gpu05-08")),
    ],
)
def test_hosts_as_people_list_them(cell, hosts):
    assert expand(as_host_list(cell)) == hosts.split()


def test_listed_hosts_are_each_a_node_and_slurms_names_stay_whole():
    assert list(seen((CAPTURED / "hosts.csv").read_bytes())) == [*(f"gpu{n:02}" for n in range(5, 11)), "h1"]
    assert list(seen("NODELIST GRES\nn1-n2 gpu:t4:1\n")) == ["n1-n2"]


def test_a_name_that_no_selector_can_hold_or_that_may_be_a_range_gets_a_note(plan):
    fleet = plan("host,gpu,driver\nLab PC 3,K80,470\ngpu05-08,RTX 5090,580\n")
    assert fleet.groups[0].selector.slurm == "--gres=gpu:1"
    odd, ranged = fleet.notes
    assert ("Lab PC 3" in odd, "--exclude" in odd, "gpu05-08 was read as one host" in ranged) == (True,) * 3


@pytest.mark.parametrize(
    "name", ["RTX™ 3090", "GeForce® RTX™3090", "RTX 3090 (x4)", "RTX 3090(4x)", "RTX 3090 [2 GPUs]"]
)
def test_marks_and_counts_around_a_name(name):
    assert seen(f"host,gpu\nn1,{name}\n") == {"n1": ("8.6", None)}


def test_gres_conf():
    text = (
        "# NodeName=old Name=gpu Type=k80\nAutoDetect=nvml\n"
        "NodeName=a[1-2] Name=gpu Type=a100 File=/dev/nvidia[0-3]\n"
        "nodename=a2 \\\n  name=gpu type=t4 file=/dev/nvidia4\n"
        "NodeName=a1 Name=mps Count=400\n"
        "NodeName=auto AutoDetect=nvml\n"
        "NodeName=net Name=nic Type=ib\n"
        "Name=gpu Type=h100 File=/dev/nvidia0\n"
    )
    assert seen(text) == {"a1": ("8.0", None), "a2": ("7.5 8.0", None)}
    assert sorted((row.line, row.node) for row in read(text).unreadable) == [(7, "auto"), (9, None)]
    assert [row.node for row in read(text).without_gpu] == ["net"]


@pytest.mark.parametrize(
    "text",
    [
        "- host: n1\n  gpu: K80\n  driver: 470.82\n- host: n2\n  gpus: [T4, A100]\n  driver: 550.90\n",
        "---\nsite: lab\nnodes:\n  n1: {gpu: K80, driver: 470.82}\n"
        "  n2:\n    gpu:\n      - T4\n      - A100\n    driver: 550.90\n",
        "n1: &old\n  gpu: K80\n  driver: '470.82'\nn2:\n  <<: *old\n  gpu: T4 + A100\n  driver: 550.90\n",
        "host: n1\ngpu: K80\ndriver: 470.82\n---\nhost: n2\ngpu: T4, A100\ndriver: 550.90\n",
    ],
)
def test_yaml(text):
    assert (seen(text), read(text).unreadable) == (MEANT, [])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- host: n1\n  gpu: [T4\n", "not valid, at line"),
        ("host: n1\ngpu: T4\ndriver: 550\nhost: n2\ngpu: K80\n", "repeats a key"),
        ("a: &a\n  - x\nb: &b [*b]\n", "nested too deeply"),
        (
            "a0: &a0\n  - x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "too many values",
        ),
    ],
)
def test_yaml_that_cannot_be_read(text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


NODES = [["GPUs, May"], [], ["Host", "GPU", "Driver", "Notes"], ["n1", "K80", 470.82, '19" rack,\nloud']]


def test_every_sheet_of_a_workbook_is_read_or_named():
    content = workbook(
        Summary=[["GPU", "count"], ["K80", 1]],
        Old=NODES,
        New=[["gpu", "node", "driver"], ["T4\nA100", "n2", "550.90"], [3900, "n3", 550]],
        Prices=[["item", "cost"], ["rack", 100]],
    )
    nodes = read(content)
    assert seen(content) == MEANT
    assert [(row.node, row.line) for row in nodes.unreadable] == [("n3", 3)]
    assert {note.split("'")[1] for note in nodes.notes if "was not read" in note} == {"Summary", "Prices"}


def test_a_workbook_gives_one_answer_by_command_route_and_client(run, api, tmp_path):
    content = workbook(Old=NODES)
    (tmp_path / "nodes.xlsx").write_bytes(content)
    words = ("fleet", str(tmp_path / "nodes.xlsx"), "--package", "torchvision", "--json")
    printed = run(*words).stdout
    assert json.loads(printed)["groups"][0]["nodes"] == ["n1"]
    assert api.post("/v1/fleet?package=torchvision", data=content).text == printed
    with live(api.application) as url:
        assert run(*words, "--server", url).stdout == printed


@pytest.mark.parametrize(
    ("unit", "count", "said"), [(b" ", 9 * 2**20, "8 MiB unpacked"), (b"<c/>", 300_000, "XML tags")]
)
def test_a_workbook_that_unpacks_to_too_much_is_refused_before_it_is_read(api, unit, count, said):
    file = io.BytesIO(workbook(Old=NODES))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", unit * count)
    assert said in api.post("/v1/fleet", data=file.getvalue()).json["detail"]
