"""A POSIX shell script that checks the machine, then installs the plan. It is safe to run twice."""

from packaging.specifiers import SpecifierSet

from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan, Prerequisite
from cudaplan.model.versions import Python, version_of
from cudaplan.render import updating
from cudaplan.render.gpu_check import SKIP_HINT, expected_gpus, planned_for
from cudaplan.render.header import header
from cudaplan.render.sh_functions import CHECK_GPUS, CLAIM, FIND_TOOLKIT, NUMBER, START
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import (
    conda_options,
    join,
    library_path,
    needs_library_path,
    pip_steps,
    quote,
    set_variable,
)

_VERSION_OF = {
    "glibc": "getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2",
    "nvcc": "\"${CUDA_HOME:+$CUDA_HOME/bin/}nvcc\" --version 2>/dev/null | sed -n 's/.*release \\([0-9.]*\\),.*/\\1/p'",
    "g++": '"${CXX:-g++}" -dumpfullversion -dumpversion 2>/dev/null || true',
    "gcc": '"${CC:-gcc}" -dumpfullversion -dumpversion 2>/dev/null || true',
    "python": '"$python" -c \'import sys; print("%d.%d" % sys.version_info[:2])\' 2>/dev/null || true',
}
_PRINT_CUDA_HOME = r"""printf '%s\n' "$CUDA_HOME" | sed 's/[\\"$`]/\\&/g; s/.*/export CUDA_HOME="&"/'"""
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
        f"prefix=${{CUDAPLAN_ENV:-{updating.default_folder(plan)}}}",
        "case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac",
        *(_with_conda(plan) if plan.conda.specs else _with_venv(plan)),
    ]
    return "\n".join(
        [
            "#!/bin/sh",
            *header(answer, plan),
            START.replace("@FOLDER@", updating.default_folder(plan)),
            *[NUMBER] * any("$(number " in line for line in body),
            _check_gpus(answer, resolver),
            *[FIND_TOOLKIT.replace("@NVCC@", plan.nvcc or "")] * _uses_host_toolkit(plan),
            _claim_prefix(plan),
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
    text = CHECK_GPUS.replace("@CASES@", "\n".join(cases))
    return text.replace("@PLANNED@", planned_for(expected)).replace("@HINT@", SKIP_HINT)


def _checks(plan: Plan) -> list[str]:
    lines = [line for need in plan.prerequisites if need.name in _VERSION_OF for line in _check(need)]
    if _uses_host_toolkit(plan):
        return ["CUDA_HOME=${CUDA_HOME:-${CUDA_PATH:-}}", *lines, "find_toolkit"]
    return lines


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
    kept = [*settings, *[library_path("sh")] * needs_library_path(plan)]
    # The file may be linked to a backup's, so it is replaced and not written into.
    lines = [*settings, f'rm -f "{path}"', *["# shellcheck disable=SC2016"] * needs_library_path(plan)]
    lines.append(f"printf '%s\\n' {join(kept or [''], 'sh')} >\"{path}\"")
    return lines + [f'{_PRINT_CUDA_HOME} >>"{path}"'] * bool(plan.nvcc)


def _pip_steps(plan: Plan, python: str) -> list[str]:
    return [f"{python} -m pip {join(step, 'sh')}" for step in pip_steps(plan)]


def _import_torch(plan: Plan, python: str) -> list[str]:
    # In `/`, no folder named torch can stand in for the installed one.
    line = f"(cd / && {python} -c 'import torch') || fail 'torch is installed, but cannot be imported.'"
    return [line] * bool(plan.torch)


def _uses_host_toolkit(plan: Plan) -> bool:
    return any(need.name == "nvcc" for need in plan.prerequisites)


def _claim_prefix(plan: Plan) -> str:
    keys = "|".join(key for key, _ in updating.parts(plan))
    text = CLAIM.replace("@ID@", plan.id).replace("@KEYS@", keys)
    return text.replace("@RECORD_LINES@", join(updating.record_lines(plan), "sh"))


def _with_venv(plan: Plan) -> list[str]:
    python = '"$prefix/bin/python"'
    return [
        f"python=${{PYTHON:-$(command -v python{plan.python or 3} || echo python3)}}",
        # Where the earlier environment is active, its Python is about to be moved.
        'case $python in "$prefix"/*) python=$(readlink -f "$python") ;; esac',
        *_checks(plan),
        *_check_threading(plan),
        "claim_prefix",
        '[ -x "$prefix/bin/pip" ] || "$python" -m venv "$prefix"',
        *_keep_variables(plan, "$prefix/bin/cudaplan-variables.sh"),
        'grep -q cudaplan-variables "$prefix/bin/activate" ||',
        '    echo ". \\"\\$VIRTUAL_ENV/bin/cudaplan-variables.sh\\"" >>"$prefix/bin/activate"',
        'export PATH="$prefix/bin:$PATH"',
        f'for name in $dropped; do {python} -m pip uninstall --yes "$name"; done',
        *_pip_steps(plan, python),
        *_import_torch(plan, python),
        "finish",
        'echo "cudaplan: installed. Activate it with: . \\"$prefix/bin/activate\\"" >&2',
    ]


def _with_conda(plan: Plan) -> list[str]:
    python = '"$conda" run --prefix "$prefix" "$prefix/bin/python"'
    return [
        "conda=${CONDA_EXE:-${MAMBA_EXE:-$(command -v conda || command -v mamba || command -v micromamba || true)}}",
        "[ -n \"$conda\" ] || fail 'conda, mamba or micromamba is needed.'",
        # torch would prefer the caller's CUDA_HOME to the toolkit that conda installs.
        *['export CUDA_HOME="$prefix"'] * bool(plan.nvcc and not _uses_host_toolkit(plan)),
        *_checks(plan),
        "claim_prefix",
        # `create` refuses or wipes a folder that holds the mark. With this file, it is an empty environment.
        'mkdir -p "$prefix/conda-meta" "$prefix/etc/conda/activate.d"',
        'touch "$prefix/conda-meta/history"',
        f'CONDA_OVERRIDE_CUDA={plan.cuda} "$conda" install --prefix "$prefix" {join(conda_options(plan), "sh")}',
        # Scripts run in the order of their names, and those of conda's CUDA packages start with `~`.
        *_keep_variables(plan, "$prefix/etc/conda/activate.d/~~cudaplan.sh"),
        # Otherwise pip counts a package in ~/.local as installed, and leaves it out of the environment.
        "export PYTHONNOUSERSITE=1",
        *_pip_steps(plan, python),
        *_import_torch(plan, python),
        "finish",
        'echo "cudaplan: installed. Activate it with: ${conda##*/} activate \\"$prefix\\"" >&2',
    ]
