"""A POSIX shell script that checks the machine, then installs the plan. It is safe to run twice."""

from packaging.specifiers import SpecifierSet

from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan, Prerequisite
from cudaplan.model.versions import Python, version_of
from cudaplan.render.gpu_check import SKIP_HINT, expected_gpus, planned_for
from cudaplan.render.header import header
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import conda_options, join, pip_steps, quote, set_variable

_START = """\
# Installs into $CUDAPLAN_ENV (default: ./cudaplan-env). Where no GPU is in sight, as on a login node,
# set CUDAPLAN_SKIP_GPU_CHECK=1.
set -eu

fail() {
    printf 'cudaplan: %s\\n' "$*" >&2
    exit 1
}
"""

_NUMBER = """\
number() {
    printf '%s\\n' "$1" | awk -F. '{ printf "%d", $1 * 1000000 + $2 * 1000 + $3 }'
}
"""

_CHECK_GPUS = """\
refuse() {
    fail "this machine has $name ($kind) on driver $driver. The plan is for @PLANNED@." '@HINT@'
}

check_gpus() {
    command -v nvidia-smi >/dev/null || fail 'nvidia-smi was not found: is the NVIDIA driver installed? @HINT@'
    gpus=$(nvidia-smi --query-gpu=compute_cap,driver_version,name --format=csv,noheader 2>/dev/null) ||
        gpus=$(nvidia-smi --query-gpu=pci.device_id,driver_version,name --format=csv,noheader) ||
        fail "nvidia-smi failed: $gpus"
    [ -n "$gpus" ] || fail 'nvidia-smi lists no GPU.'
    printf '%s\\n' "$gpus" | tr -d '\\r' | while IFS=', ' read -r kind driver name; do
        case $(printf '%s' "$kind" | tr '[:upper:]' '[:lower:]' | sed 's/^0x\\(....\\)10de$/\\1/') in
@CASES@
            *) refuse ;;
        esac
        if [ "$lowest" -gt 0 ]; then
            case $driver in [0-9]*) ;; *) refuse ;; esac
            if [ "${driver%%.*}" -lt "$lowest" ] || [ "${driver%%.*}" -gt "$highest" ]; then refuse; fi
        fi
    done
}
"""

_VERSION_OF = {
    "glibc": "getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2",
    "nvcc": "\"${CUDA_HOME:+$CUDA_HOME/bin/}nvcc\" --version 2>/dev/null | sed -n 's/.*release \\([0-9.]*\\),.*/\\1/p'",
    "g++": '"${CXX:-g++}" -dumpfullversion -dumpversion 2>/dev/null || true',
    "gcc": '"${CC:-gcc}" -dumpfullversion -dumpversion 2>/dev/null || true',
    "python": '"$python" -c \'import sys; print("%d.%d" % sys.version_info[:2])\' 2>/dev/null || true',
}
_FIRST_FREE_THREADED = Python(3, 13)
_TESTS = {">=": "-ge", ">": "-gt", "<=": "-le", "<": "-lt", "==": "-eq"}


def sh_script(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    if plan.os != "linux":
        raise FileRefusedError(
            "This plan is for Windows: ask for `powershell` or `cmd`. Under WSL, plan for Linux."
        )
    if plan.python == "2.7" and not plan.conda.specs:
        raise FileRefusedError(
            "Python 2.7 has no venv module. Ask for environment.yml, or for `installer: conda`."
        )
    body = [
        f'[ "$(uname -sm)" = "Linux {plan.machine}" ] || fail "the plan is for Linux {plan.machine}, not $(uname -sm)."',
        '[ "${CUDAPLAN_SKIP_GPU_CHECK:-}" = 1 ] || check_gpus',
        # pip would count what is on the caller's PYTHONPATH as installed.
        "unset PYTHONPATH PYTHONHOME",
        "prefix=${CUDAPLAN_ENV:-cudaplan-env}",
        "case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac",
        *(_with_conda(plan) if plan.conda.specs else _with_venv(plan)),
    ]
    return "\n".join(
        [
            "#!/bin/sh",
            *header(answer, plan),
            _START,
            *[_NUMBER] * any("$(number " in line for line in body),
            _check_gpus(answer, resolver),
            "main() {",
            *(f"    {line}" for line in body),
            "}",
            "",
            "# Nothing runs until the whole script has arrived, and nothing reads it from standard input.",
            "main </dev/null\n",
        ]
    )


def _check_gpus(answer: Answer, resolver: Resolver) -> str:
    expected = expected_gpus(answer, resolver.catalog)
    cases = (
        f"            {'|'.join([gpu.capability, *gpu.pci_ids])}) lowest={gpu.lowest_driver} highest={gpu.highest_driver} ;;"
        for gpu in expected
    )
    text = _CHECK_GPUS.replace("@CASES@", "\n".join(cases))
    return text.replace("@PLANNED@", planned_for(expected)).replace("@HINT@", SKIP_HINT)


def _checks(plan: Plan) -> list[str]:
    return [line for need in plan.prerequisites if need.name in _VERSION_OF for line in _check(need)]


def _check(need: Prerequisite) -> list[str]:
    tests = ['[ -n "$found" ]']
    for bound in sorted(SpecifierSet(need.specifier), key=str):
        major, minor, patch = (*version_of(bound).release, 0, 0)[:3]
        tests.append(
            f'[ "$(number "$found")" {_TESTS[bound.operator]} {major * 1000000 + minor * 1000 + patch} ]'
        )
    advice = quote(f"The plan needs {need.name} {need.specifier}. {need.how}".replace("`", ""), "sh")
    return [
        f"found=$({_VERSION_OF[need.name]})",
        f"if ! {{ {' && '.join(tests)}; }}; then",
        f'    fail "{need.name} is ${{found:-missing}}." {advice}',
        "fi",
    ]


def _check_threading(plan: Plan) -> list[str]:
    """Python 3.13 and 3.13t have one version number, and take different wheels."""
    if not plan.python or Python.parse(plan.python) < _FIRST_FREE_THREADED:
        return []
    wanted = plan.python.endswith("t")
    test = f'import sys; sys.exit(("t" in sys.abiflags) != {wanted})'
    message = f"the plan is for Python {plan.python}, which is {'' if wanted else 'not '}free-threaded."
    return [f"\"$python\" -c '{test}' || fail '{message}'"]


def _keep_variables(plan: Plan, path: str) -> list[str]:
    settings = [set_variable(name, value, "sh") for name, value in plan.env.items()]
    return [*settings, f"printf '%s\\n' {join(settings, 'sh')} >\"{path}\""]


def _pip_steps(plan: Plan, python: str) -> list[str]:
    return [f"{python} -m pip {join(step, 'sh')}" for step in pip_steps(plan)]


def _import_torch(python: str) -> str:
    # In `/`, no folder named torch can stand in for the installed one.
    return f"(cd / && {python} -c 'import torch') || fail 'torch is installed, but cannot be imported.'"


def _claim_prefix(plan: Plan) -> list[str]:
    """pip would keep another plan's torch of the same version, and extensions built for another list.

    The mark is written before anything else, so that a run which was cut off can be run again.
    """
    return [
        f'if [ -e "$prefix" ] && [ -n "$(ls -A "$prefix")" ] && ! grep -qsx {plan.id} "$prefix/.cudaplan"; then',
        '    fail "$prefix holds something other than this plan. Remove it, or set CUDAPLAN_ENV."',
        "fi",
        'mkdir -p "$prefix"',
        f'echo {plan.id} >"$prefix/.cudaplan"',
    ]


def _with_venv(plan: Plan) -> list[str]:
    return [
        f"python=${{PYTHON:-$(command -v python{plan.python or 3} || echo python3)}}",
        *_checks(plan),
        *_check_threading(plan),
        *_claim_prefix(plan),
        '[ -x "$prefix/bin/pip" ] || "$python" -m venv "$prefix"',
        *_keep_variables(plan, "$prefix/bin/cudaplan-variables.sh"),
        'grep -q cudaplan-variables "$prefix/bin/activate" ||',
        '    echo ". \\"\\$VIRTUAL_ENV/bin/cudaplan-variables.sh\\"" >>"$prefix/bin/activate"',
        'export PATH="$prefix/bin:$PATH"',
        *_pip_steps(plan, '"$prefix/bin/python"'),
        _import_torch('"$prefix/bin/python"'),
        'echo "cudaplan: installed. Activate it with: . \\"$prefix/bin/activate\\"" >&2',
    ]


def _with_conda(plan: Plan) -> list[str]:
    python = '"$conda" run --prefix "$prefix" "$prefix/bin/python"'
    return [
        "conda=${CONDA_EXE:-${MAMBA_EXE:-$(command -v conda || command -v mamba || command -v micromamba || true)}}",
        "[ -n \"$conda\" ] || fail 'conda, mamba or micromamba is needed.'",
        *_checks(plan),
        *_claim_prefix(plan),
        # `create` refuses or wipes a folder that holds the mark. With this file, it is an empty environment.
        'mkdir -p "$prefix/conda-meta" "$prefix/etc/conda/activate.d"',
        'touch "$prefix/conda-meta/history"',
        f'CONDA_OVERRIDE_CUDA={plan.cuda} "$conda" install --prefix "$prefix" {join(conda_options(plan), "sh")}',
        # Scripts run in the order of their names, and those of conda's CUDA packages start with `~`.
        *_keep_variables(plan, "$prefix/etc/conda/activate.d/~~cudaplan.sh"),
        # Otherwise pip counts a package in ~/.local as installed, and leaves it out of the environment.
        "export PYTHONNOUSERSITE=1",
        *_pip_steps(plan, python),
        _import_torch(python),
        'echo "cudaplan: installed. Activate it with: ${conda##*/} activate \\"$prefix\\"" >&2',
    ]
