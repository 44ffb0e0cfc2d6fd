"""The loader check, on small libraries from the real compiler. The real loader says what is right."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache

import pytest

from cudaplan.catalog.packages import release
from cudaplan_service.host import gpu_packages
from tests.support import fake_binaries, nvidia_smi

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

OLD, NEW = "_ZN3c103oldEv", "_ZN2at3newEv"
NVIDIA = "$ORIGIN/../../nvidia/cusparse/lib"


@pytest.fixture(scope="module")
def compile_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")

    @cache
    def compile_library(soname, defines=(), uses=(), needs=(), flags=(), version=None):
        """`needs` are libraries that this function made."""
        output = folder / f"{len(os.listdir(folder))}.so"
        source = "".join(f"void {name}(void);" for name in uses) + "".join(
            f"void {name}(void) {{}}" for name in defines
        )
        source += "void entry(void) {" + "".join(f"{name}();" for name in uses) + "}"
        if version:
            output.with_suffix(".map").write_text(f"{version} {{ global: *; }};")
            flags += (f"-Wl,--version-script={output.with_suffix('.map')}",)
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-nostdlib",
            "-xc",
            "-",
            "-xnone",
            f"-Wl,-soname,{soname},--no-as-needed",
        ]
        subprocess.run([*command, *needs, *flags, "-o", output], input=source, text=True, check=True)
        return output

    return compile_library


class Environment:
    """A torch that needs cuSPARSE, which needs nvJitLink, as torch 2.5's wheels do."""

    def __init__(self, prefix, compile_library):
        self.prefix, self.compile = prefix, compile_library
        self.site = prefix / "lib/python3.11/site-packages"
        link = self.put("nvidia/cusparse/lib/libnvJitLink.so.12", defines=("link_12_1", "link_12_4"))
        sparse = self.put(
            "nvidia/cusparse/lib/libcusparse.so.12",
            uses=("link_12_4",),
            needs=(link,),
            flags=("-Wl,-rpath,$ORIGIN,--enable-new-dtags",),
        )
        rpath = (f"-Wl,-rpath,$ORIGIN:$ORIGIN/lib:{NVIDIA},--disable-new-dtags",)
        self.torch = self.put("torch/lib/libtorch_cpu.so", defines=(OLD,), needs=(sparse,), flags=rpath)
        self.put("torch/_C.cpython-311-x86_64-linux-gnu.so", needs=(self.torch,), flags=rpath)
        (self.site / "torch/version.py").write_text("__version__ = '2.5.1'\ncuda = '12.4'\n")
        (self.site / "torch-2.5.1.dist-info").mkdir()

    def put(self, path, **options):
        library = self.compile(os.path.basename(path), **options)
        (self.site / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(library, self.site / path)
        return library

    def real_error(self, *paths):
        """What the real loader says of torch, and then of these."""
        program = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
        paths = [*self.site.glob("torch/_C.*"), *(self.site / path for path in paths)]
        return subprocess.run(
            [sys.executable, "-S", "-c", program, *paths], capture_output=True, text=True
        ).stderr


@pytest.fixture
def env(tmp_path, compile_library, monkeypatch):
    nvidia_smi.install(monkeypatch, tmp_path / "tools", [nvidia_smi.A100])
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr("cudaplan_service.host.doctor.toolchain_facts", lambda *_: ())
    monkeypatch.setattr("cudaplan_service.host.doctor.incomplete_toolkit", lambda *_: None)
    return Environment(tmp_path / "env", compile_library)


@pytest.fixture
def doctor(run, env):
    return lambda: json.loads(run("doctor", "--env", str(env.prefix), "--json").stdout)


def warned(result):
    return [(one["code"], one["package"]) for one in result["findings"] if one["severity"] != "note"]


def test_what_loads_is_clean(env, doctor):
    env.put("ops/_ops.so", uses=(OLD, "PyLong_FromLong"), needs=(env.torch,))
    result = doctor()
    assert (env.real_error("ops/_ops.so"), result["verdict"], warned(result)) == ("", "clean", [])


def test_an_undefined_symbol_is_named_with_what_a_change_of_torch_would_break(env, doctor):
    env.put("ops/_ops.so", uses=(OLD, NEW), needs=(env.torch,))
    env.put("tied/_ops.so", uses=(OLD,), needs=(env.torch,))
    env.put("stable/_ops.so", needs=(env.torch,))
    result = doctor()
    assert (result["cause"], result["culprit"], result["confirmed"]) == ("torch_mismatch", "ops", True)
    assert all(
        f"undefined symbol: {NEW}" in text for text in (result["summary"], env.real_error("ops/_ops.so"))
    )
    assert result["fix"]["summary"].endswith("what is built against it: tied.")


def test_a_library_for_each_torch_needs_only_one_that_loads(env, doctor):
    env.put("ops/for_this_torch.so", uses=(OLD,), needs=(env.torch,))
    env.put("ops/for_the_next.so", uses=(NEW,), needs=(env.torch,))
    env.put("other/_ops.cpython-310-x86_64-linux-gnu.so", uses=(NEW,), needs=(env.torch,))
    assert warned(doctor()) == []


def test_of_a_catalogued_package_only_the_main_library_counts(env, doctor):
    (env.site / "xformers-0.0.28.post3.dist-info").mkdir()
    env.put("xformers/_C.so", uses=(OLD,), needs=(env.torch,))
    env.put("xformers/_C_flashattention.so", uses=(NEW,), needs=(env.torch,))
    assert doctor()["cause"] is None
    env.put("xformers/_C.so", uses=(NEW,), needs=(env.torch,))
    env.put("xformers/_C_flashattention.so", uses=(OLD,), needs=(env.torch,))
    assert doctor()["culprit"] == "xformers"


@pytest.mark.parametrize(
    ("needed", "cause", "findings"),
    [
        ("libcusparse.so.99", "library_missing", [("library_missing", "ops")]),
        ("libavcodec.so.1", None, [("library_missing", "ops")]),
        ("libnvidia-ml.so.99", None, []),
    ],
)
def test_a_missing_library_is_a_fault_if_it_is_of_cuda_and_not_of_the_driver(
    env, doctor, needed, cause, findings
):
    env.put("ops/_ops.so", needs=(env.torch, env.compile(needed)))
    result = doctor()
    assert f"{needed}: cannot open" in env.real_error("ops/_ops.so")
    assert (result["cause"], warned(result)) == (cause, findings)
    assert not cause or "The environment has libcusparse.so.12." in result["summary"]


def test_a_library_that_is_installed_where_the_loader_does_not_look_is_a_warning(env, doctor, monkeypatch):
    env.put("ops/_ops.so", needs=(env.torch, env.put("nvidia/fft/lib/libcufft.so.99")))
    result = doctor()
    assert env.real_error("ops/_ops.so") and (result["cause"], warned(result)) == (
        None,
        [("library_missing", "ops")],
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.site / "nvidia/fft/lib"))
    assert (env.real_error("ops/_ops.so"), warned(doctor())) == ("", [])


@pytest.mark.parametrize(
    ("absent", "verdict"), [("libcufft.so.99", "unknown"), ("libcudnn.so.99", "fault"), (None, "clean")]
)
def test_a_library_that_is_opened_by_name_is_looked_for_too(env, doctor, monkeypatch, absent, verdict):
    shutil.rmtree(env.site / "torch")
    (env.site / "torch-2.5.1.dist-info").rmdir()
    (env.site / "cupy_cuda12x-14.3.0.dist-info").mkdir()
    (env.site / "cupy_cuda12x-14.3.0.dist-info/RECORD").write_text("cupy/cuda/cub.so,,")
    (env.site / "cupy/cuda").mkdir(parents=True)
    (env.site / "cupy/cuda/cub.so").write_bytes(fake_binaries.elf("sm_80"))
    links = ("libcufft.so.99", "libcudnn.so.99")
    monkeypatch.setattr(gpu_packages, "release", lambda *question: release(*question)._replace(links=links))
    for name in set(links) - {absent}:
        env.put(f"nvidia/any/lib/{name}")
    result = doctor()
    assert (result["verdict"], warned(result)) == (
        verdict,
        [("library_missing", "cupy-cuda12x")] * bool(absent),
    )


def test_a_library_that_is_too_old_is_named(env, doctor):
    newer = env.compile("libruntime.so.6", defines=("feature",), version="GLIBCXX_3.4.99")
    env.put("ops/libruntime.so.6", defines=("feature",), version="GLIBCXX_3.4.20")
    env.put("ops/_ops.so", uses=("feature",), needs=(env.torch, newer), flags=("-Wl,-rpath,$ORIGIN",))
    result = doctor()
    assert result["cause"] == "libstdcxx_too_old"
    assert all("GLIBCXX_3.4.99" in text for text in (result["summary"], env.real_error("ops/_ops.so")))


@pytest.mark.parametrize(
    ("name", "defines", "cause", "findings"),
    [
        ("libnvJitLink.so.12", ("link_12_1",), "library_shadowed", 1),
        ("libnvJitLink.so.12", ("link_12_1", "link_12_4", "link_12_8"), None, 1),
        ("libnvJitLink.so.12", ("link_12_1", "link_12_4"), None, 0),
        # torch's RPATH comes before LD_LIBRARY_PATH.
        ("libcusparse.so.12", (), None, 0),
    ],
)
def test_the_library_path_shadows_only_where_the_real_loader_lets_it(
    env, doctor, tmp_path, monkeypatch, name, defines, cause, findings
):
    (tmp_path / "module").mkdir()
    shutil.copyfile(env.compile(name, defines=defines), tmp_path / "module" / name)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/absent::{tmp_path}/module/")
    result = doctor()
    assert ("undefined symbol: link_12_4" in env.real_error()) == bool(cause)
    assert (result["cause"], warned(result)) == (cause, [("library_shadowed", "torch")] * findings)


def test_a_damaged_library_is_reported_and_nothing_is_clean(env, doctor):
    whole = env.put("ops/_ops.so", uses=(NEW,), needs=(env.torch,)).read_bytes()
    for size in (5, 40, 64, len(whole) // 2, len(whole) - 1):
        (env.site / "ops/_ops.so").write_bytes(whole[:size])
        result = doctor()
        assert result["verdict"] == "unknown" and "_ops.so" in result["findings"][-1]["message"], size
