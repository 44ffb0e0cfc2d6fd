import contextlib
import os
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudaplan.binaries import BinaryError, library, read_library, read_path
from tests.support import fake_binaries as fake

LIBRARY = fake.extension("sm_80 sm_90a sm_100f compute_90")
FILES = {"ops/_C.so": LIBRARY, "ops/plain.so": fake.elf(), "ops/__init__.py": b""}
FORMS = {
    "library": LIBRARY,
    "dll": fake.dll("sm_80 sm_90a sm_100f compute_90"),
    "fatbin": fake.fatbin("sm_80 sm_90a sm_100f compute_90"),
    "wheel": fake.zipped(FILES),
    "conda": fake.conda(FILES),
    "tar.bz2": fake.tarred(FILES),
}


def names(targets):
    return " ".join(map(str, targets))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="download (1)"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return save


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_known_by_its_content(saved, form):
    (found,) = read_path(saved(FORMS[form])).libraries
    assert names(found.targets) == "sm_80 sm_90a sm_100f compute_90"


def test_targets_of_a_few_kernels_are_kept_apart(saved):
    found = read_library(saved(fake.elf("sm_80 sm_90", "sm_80 sm_90", "sm_80 sm_89 sm_90")))
    assert (names(found.targets), names(found.partial)) == ("sm_80 sm_90", "sm_89")


def test_torchs_own_list_wins_over_vendor_code_that_is_linked_in(saved):
    content = fake.torch_library("sm_37 sm_70 compute_37", *["sm_35 sm_37 sm_70"] * 9)
    found = read_library(saved(content, "libtorch_cuda.so"))
    assert (names(found.targets), names(found.partial)) == ("sm_37 sm_70 compute_37", "sm_35")
    assert found.is_torch and not found.is_extension


@pytest.mark.parametrize("before", range(90, 110, 3))
def test_torchs_list_is_found_across_the_edge_of_a_block(saved, monkeypatch, before):
    monkeypatch.setattr(library, "_BLOCK", 128)
    content = fake.elf("sm_50", constants=bytes(before) + fake.gencode("sm_50 sm_60 sm_70"))
    assert names(read_library(saved(content, "libtorch.so")).declared) == "sm_50 sm_60 sm_70"


def test_padding_between_units_is_skipped(saved):
    code = fake.fatbin("sm_80") + bytes(200) + fake.fatbin("sm_80") + bytes(3)
    assert list(read_library(saved(fake.elf(gpu_code=code))).units.values()) == [2]


@pytest.mark.parametrize(
    ("runtime", "major"),
    [
        ("libcudart.so.11.0", 11),
        ("libcudart-80664282.so.10.2", 10),
        ("libcudart.faf08d9a.so.13", 13),
        ("cudart64_110.dll", 11),
        ("cudart64_92.dll", 9),
        ("libm.so.6", None),
    ],
)
def test_the_cuda_major_is_that_of_the_runtime(saved, runtime, major):
    assert read_library(saved(fake.elf("sm_70", needed=[runtime]))).cuda_major == major


def test_an_environment_gives_torch_and_its_extensions_once_each(saved, tmp_path):
    saved(fake.torch_library("sm_70"), "torch/lib/libtorch_cuda_cpp.so")
    saved(fake.elf("sm_70", "sm_70", "sm_70"), "torch/lib/libtorch_cuda_cu.so")
    saved(fake.extension("sm_70"), "torch/lib/libtorch_cuda_linalg.so")
    saved(fake.elf("sm_50"), "nvidia/libcublas.so.12")
    saved(b"INPUT(libc.so.6)", "libc.so")
    saved(LIBRARY[:200], "broken.so")
    real = saved(LIBRARY, "ops/libops.so.1")
    (tmp_path / "ops/libops.so").symlink_to(real)
    (tmp_path / "dangling.so").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.so")
    contents = read_path(tmp_path)
    assert contents.torch.name == "libtorch_cuda_cpp.so"
    assert [found.name for found in contents.extensions] == ["libops.so.1"]
    assert len(contents.libraries) == 5
    assert [os.path.basename(error.path) for error in contents.unreadable] == ["broken.so"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.7])
def test_a_truncated_file_is_called_so(saved, form, share):
    with pytest.raises(BinaryError, match="truncated or corrupt"):
        read_path(saved(FORMS[form][: int(len(FORMS[form]) * share)]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a library, wheel or conda package"),
        (LIBRARY[:18] + struct.pack("<H", 190) + LIBRARY[20:], "bare cubin"),
        (LIBRARY[:40] + bytes(8) + LIBRARY[48:], "section table was removed"),
        (fake.elf(gpu_code=b"garbage" * 9), "no valid fat binary"),
        (fake.elf(gpu_code=fake.fatbin("sm_80")[:16] + bytes(72)), "no valid fat binary entry"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bad_files_are_named_with_the_cause(saved, content, message):
    with pytest.raises(BinaryError, match=f"bad.so.*{message}"):
        read_path(saved(content, "bad.so"))


def test_a_missing_file_and_a_pipe_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BinaryError, match="not a regular file"):
        read_path(tmp_path / "pipe")
    with pytest.raises(BinaryError, match="no such file"):
        read_path(tmp_path / "missing.so")


@pytest.mark.parametrize("pack", [fake.zipped, fake.conda, fake.tarred])
def test_an_archive_that_expands_past_the_limit_is_refused(saved, pack):
    with pytest.raises(BinaryError, match="expands to more than the limit"):
        read_path(saved(pack({"zeros.txt": bytes(1 << 21)})), limit=1 << 20)


def test_a_damaged_member_does_not_hide_the_others(saved):
    contents = read_path(saved(fake.zipped({"a.so": LIBRARY[:100], "b.so": LIBRARY})))
    assert [found.name for found in contents.libraries] == ["b.so"]
    assert contents.unreadable[0].path.endswith("!a.so")


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=6))
def test_damage_anywhere_raises_nothing_but_the_one_error(saved, form, changes):
    content = bytearray(FORMS[form])
    for place, byte in changes:
        content[place % len(content)] = byte
    with contextlib.suppress(BinaryError):
        assert len(read_path(saved(content)).libraries) <= 2


@pytest.mark.parametrize("offset", [0, 3, *range(65_520, 65_540, 3)])
def test_a_fat_binary_is_found_anywhere_among_the_constants_and_a_lookalike_is_not(tmp_path, offset):
    unit = fake.fatbin("sm_80 compute_90", ptx_isa=(8, 5))
    (tmp_path / "a.so").write_bytes(fake.elf(constants=b"x" * offset + unit + unit[:8] + b"\xff" * 99 + unit))
    found = read_library(tmp_path / "a.so")
    assert (sum(found.units.values()), len(found.targets), str(found.ptx_isa)) == (2, 2, "8.5")
