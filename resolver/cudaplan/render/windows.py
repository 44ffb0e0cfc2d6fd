"""PowerShell and cmd scripts that check the machine, then install the plan. Both are safe to run twice."""

import re

from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan
from cudaplan.render.gpu_check import SKIP_HINT, ExpectedGpu, expected_gpus, planned_for
from cudaplan.render.header import comment, header
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import Shell, conda_options, join, pip_steps, set_variable

_USAGE = "Installs into the folder in CUDAPLAN_ENV, or .\\cudaplan-env. CUDAPLAN_SKIP_GPU_CHECK=1 skips the GPU check."
# Activate.ps1 is signed and cannot be added to; a .pth file sets the variables in every Python of the venv.
_PTH = "Lib\\site-packages\\cudaplan-variables.pth"
_OTHER_PLAN = "holds something other than this plan. Remove it, or set CUDAPLAN_ENV."
_NO_GPU = f"nvidia-smi lists no GPU. Is the NVIDIA driver installed? {SKIP_HINT}"
_NO_IMPORT = "torch is installed, but cannot be imported."


def powershell_script(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    _require_windows(plan)
    body = [
        "$ErrorActionPreference = 'Stop'",
        "$PSNativeCommandUseErrorActionPreference = $false",
        'function Confirm-Step($Why) { if ($LASTEXITCODE) { throw "cudaplan: $Why" } }',
        *_powershell_gpus(expected_gpus(answer, resolver.catalog)),
        *_powershell_tools(plan),
        "$prefix = if ($env:CUDAPLAN_ENV) { $env:CUDAPLAN_ENV } else { 'cudaplan-env' }",
        "$prefix = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($prefix)",
        "$mark = Join-Path $prefix '.cudaplan'",
        f"$ours = (Test-Path -LiteralPath $mark) -and ((Get-Content -LiteralPath $mark) -eq '{plan.id}')",
        "if (-not $ours -and (Test-Path -LiteralPath $prefix) -and (Get-ChildItem -Force -LiteralPath $prefix)) {",
        f'    throw "cudaplan: $prefix {_OTHER_PLAN}"',
        "}",
        "[void][IO.Directory]::CreateDirectory($prefix)",
        f"Set-Content -Encoding ascii -LiteralPath $mark -Value '{plan.id}'",
        *(set_variable(name, value, "powershell") for name, value in plan.env.items()),
        *(_powershell_conda(plan) if plan.conda.specs else _powershell_venv(plan)),
        "$env:PATH = ((@($prefix) + ('Scripts', 'Library\\bin' | ForEach-Object { Join-Path $prefix $_ })) + $env:PATH)"
        " -join [IO.Path]::PathSeparator",
        *(f"& $python -m pip {step}; Confirm-Step 'pip failed.'" for step in _pip_steps(plan, "powershell")),
        f"& $python -I -c 'import torch'; Confirm-Step '{_NO_IMPORT}'",
        'Write-Host "cudaplan: installed in $prefix"',
    ]
    lines = [
        *header(answer, plan, plan.prerequisites),
        *comment([_USAGE, "One block, so that nothing runs until the whole script has arrived."]),
        "& {",
        "    $path = $env:PATH",
        "    try {",
        *(f"        {line}" for line in body),
        "    } finally { $env:PATH = $path }",
        "}",
    ]
    return "\n".join(lines) + "\n"


def _powershell_gpus(expected: list[ExpectedGpu]) -> list[str]:
    return [
        "if ($env:CUDAPLAN_SKIP_GPU_CHECK -ne '1') {",
        f"    if (-not (Get-Command nvidia-smi -ErrorAction SilentlyContinue)) {{ throw 'cudaplan: {_NO_GPU}' }}",
        "    $planned = @{}",
        *(
            f"    '{' '.join(_spellings(gpu))}' -split ' ' |"
            f" ForEach-Object {{ $planned[$_] = {gpu.lowest_driver}, {gpu.highest_driver} }}"
            for gpu in expected
        ),
        "    foreach ($field in 'compute_cap', 'pci.device_id') {",
        "        $gpus = nvidia-smi \"--query-gpu=$field,driver_version,name\" '--format=csv,noheader'",
        "        if (-not $LASTEXITCODE) { break }",
        "    }",
        f"    if ($LASTEXITCODE -or -not $gpus) {{ throw 'cudaplan: {_NO_GPU}' }}",
        "    foreach ($gpu in $gpus) {",
        "        $kind, $driver, $name = $gpu -split ', ', 3",
        "        $lowest, $highest = $planned[$kind]",
        "        $branch = ($driver -split '\\.')[0] -as [int]",
        "        if (-not $planned[$kind] -or $branch -lt $lowest -or $branch -gt $highest) {",
        '            throw "cudaplan: this machine has $name ($kind) on driver $driver. '
        f'The plan is for {planned_for(expected)}. {SKIP_HINT}"',
        "        }",
        "    }",
        "}",
    ]


def _powershell_tools(plan: Plan) -> list[str]:
    def need(program: str, why: str) -> str:
        return (
            f"if (-not (Get-Command {program} -ErrorAction SilentlyContinue)) {{ throw 'cudaplan: {why}' }}"
        )

    names = {need.name for need in plan.prerequisites}
    if plan.conda.specs:
        lines = [
            "$conda = if ($env:CONDA_EXE) { $env:CONDA_EXE } else { 'conda' }",
            need("$conda", "conda is needed."),
        ]
    else:
        lines = [
            f"$base, $options = if ($env:PYTHON) {{ $env:PYTHON, @() }} else {{ 'py', @('-{plan.python or 3}') }}",
            need("$base", _no_python(plan)),
            f"& $base @options -c '{_python_test(plan)}'; Confirm-Step '{_no_python(plan)}'",
        ]
    if "nvcc" in names:
        why = f"nvcc {plan.nvcc} is needed on PATH."
        lines.append(need("nvcc", why))
        lines.append(
            f"if (\"$(nvcc --version)\" -notlike '*release {plan.nvcc},*') {{ throw 'cudaplan: {why}' }}"
        )
    if "msvc" in names:
        lines += [need("cl", "cl.exe is not on PATH."), "$env:DISTUTILS_USE_SDK = '1'"]
    return lines


def _powershell_venv(plan: Plan) -> list[str]:
    return [
        "$python = Join-Path $prefix 'Scripts\\python.exe'",
        "if (-not (Test-Path -LiteralPath (Join-Path $prefix 'Scripts\\pip.exe'))) {",
        "    & $base @options -m venv $prefix; Confirm-Step 'venv failed.'",
        "}",
        f"Set-Content -Encoding ascii -LiteralPath (Join-Path $prefix '{_PTH}') -Value '{_pth_line(plan)}'",
    ]


def _powershell_conda(plan: Plan) -> list[str]:
    lines = [
        "$python = Join-Path $prefix 'python.exe'",
        # `create` refuses or wipes a folder that holds the mark. With this file, it is an empty environment.
        "[void][IO.Directory]::CreateDirectory((Join-Path $prefix 'conda-meta'))",
        "[IO.File]::AppendAllText((Join-Path $prefix 'conda-meta\\history'), '')",
        set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, "powershell"),
        f"& $conda install --prefix $prefix {join(conda_options(plan), 'powershell')}; Confirm-Step 'conda failed.'",
    ]
    if plan.env:
        assignments = _assignments(plan, "powershell")
        lines.append(
            f"& $conda env config vars set --prefix $prefix {assignments}; Confirm-Step 'conda failed.'"
        )
    return lines


def cmd_script(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    _require_windows(plan)
    expected = expected_gpus(answer, resolver.catalog)
    query = 'nvidia-smi "--query-gpu=%field%,driver_version" "--format=csv,noheader"'
    lines = [
        "@echo off",
        # cmd expands `%` even in a remark, and `/?` there prints its help.
        *(re.sub(r"[%^&|]|/\?", " ", line) for line in header(answer, plan, plan.prerequisites, "rem")),
        *comment([_USAGE], "rem"),
        "setlocal DisableDelayedExpansion",
        'if "%CUDAPLAN_SKIP_GPU_CHECK%"=="1" goto checked',
        'set "field=compute_cap"',
        f"call {query} >nul 2>nul",
        'if %ERRORLEVEL% neq 0 set "field=pci.device_id"',
        *_step(f"call {query} >nul", _NO_GPU),
        'set "state=none"',
        f'for /f "usebackq tokens=1,2 delims=, " %%a in (`{query}`) do call :gpu "%%a" "%%b"',
        'if not "%state%"=="right" goto fail',
        ":checked",
        *_cmd_tools(plan),
        'if not defined CUDAPLAN_ENV set "CUDAPLAN_ENV=cudaplan-env"',
        'for %%p in ("%CUDAPLAN_ENV%") do set "prefix=%%~fp"',
        'if not exist "%prefix%" mkdir "%prefix%"',
        'set "mark="',
        'for /f "delims=" %%f in (\'dir /a /b "%prefix%" 2^>nul\') do set "mark=other"',
        'if exist "%prefix%\\.cudaplan" set /p mark=<"%prefix%\\.cudaplan"',
        f'set "why=The folder in CUDAPLAN_ENV {_OTHER_PLAN}"',
        f'if defined mark if not "%mark%"=="{plan.id}" goto fail',
        f'>"%prefix%\\.cudaplan" echo {plan.id}',
        *(set_variable(name, value, "cmd") for name, value in plan.env.items()),
        *(_cmd_conda(plan) if plan.conda.specs else _cmd_venv(plan)),
        'set "PATH=%prefix%;%prefix%\\Scripts;%prefix%\\Library\\bin;%PATH%"',
        *(
            line
            for step in _pip_steps(plan, "cmd")
            for line in _step(f'"%installed%" -m pip {step}', "pip failed.")
        ),
        *_step('"%installed%" -I -c "import torch"', _NO_IMPORT),
        'echo cudaplan: installed in "%prefix%"',
        "exit /b 0",
        "",
        ":fail",
        ">&2 echo cudaplan: %why%",
        "exit /b 1",
        "",
        *_cmd_gpu(expected),
    ]
    # cmd misses labels in a file whose lines end with LF alone.
    return "\r\n".join(lines) + "\r\n"


def _step(command: str, why: str) -> list[str]:
    """`if errorlevel 1` would miss a crash, whose status is negative."""
    return [f'set "why={why}"', command, "if %ERRORLEVEL% neq 0 goto fail"]


def _cmd_gpu(expected: list[ExpectedGpu]) -> list[str]:
    return [
        ":gpu",
        'if "%state%"=="none" set "state=right"',
        'set "branch=0"',
        'for /f "delims=." %%v in ("%~2") do set "branch=%%v"',
        'set "lowest="',
        *(
            f'for %%k in ({" ".join(_spellings(gpu))}) do if /i "%~1"=="%%k" set "{name}={value}"'
            for gpu in expected
            for name, value in (("lowest", gpu.lowest_driver), ("highest", gpu.highest_driver))
        ),
        "if not defined lowest goto wrong",
        "if %branch% geq %lowest% if %branch% leq %highest% exit /b 0",
        ":wrong",
        'set "state=wrong"',
        f'set "why=this machine has a GPU of kind %~1 on driver %~2. The plan is for {planned_for(expected)}. {SKIP_HINT}"',
        "exit /b 0",
    ]


def _cmd_tools(plan: Plan) -> list[str]:
    names = {need.name for need in plan.prerequisites}
    if plan.conda.specs:
        lines = ['if not defined CONDA_EXE set "CONDA_EXE=conda"']
    else:
        lines = [f'set "base=py -{plan.python or 3}"', 'if defined PYTHON set base="%PYTHON%"']
        lines += _step(f'call %base% -c "{_python_test(plan)}"', _no_python(plan))
    if "nvcc" in names:
        found = f'nvcc --version | findstr /c:"release {plan.nvcc}," >nul'
        lines += _step(found, f"nvcc {plan.nvcc} is needed on PATH.")
    if "msvc" in names:
        lines += [*_step("where /q cl", "cl.exe is not on PATH."), 'set "DISTUTILS_USE_SDK=1"']
    return lines


def _cmd_venv(plan: Plan) -> list[str]:
    return [
        'set "installed=%prefix%\\Scripts\\python.exe"',
        'if exist "%prefix%\\Scripts\\pip.exe" goto made',
        *_step('call %base% -m venv "%prefix%"', "venv failed."),
        ":made",
        f'>"%prefix%\\{_PTH}" echo {_pth_line(plan)}',
    ]


def _cmd_conda(plan: Plan) -> list[str]:
    # conda may be a batch file, whose `call` would double every `^`, which specs never hold, and expand `%` again.
    options = join(conda_options(plan), "cmd").replace("%", "%%%%")
    conda = 'call "%CONDA_EXE%"'
    lines = [
        'set "installed=%prefix%\\python.exe"',
        'if not exist "%prefix%\\conda-meta" mkdir "%prefix%\\conda-meta"',
        'type nul >>"%prefix%\\conda-meta\\history"',
        set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, "cmd"),
        *_step(f'{conda} install --prefix "%prefix%" {options}', "conda failed."),
    ]
    if plan.env:
        lines += _step(
            f'{conda} env config vars set --prefix "%prefix%" {_assignments(plan, "cmd")}', "conda failed."
        )
    return lines


def _require_windows(plan: Plan) -> None:
    if plan.os != "windows":
        raise FileRefusedError(
            "This plan is for Linux, whose builds differ from Windows': ask for `os: windows`."
        )


def _spellings(gpu: ExpectedGpu) -> list[str]:
    """As nvidia-smi prints `compute_cap`, or `pci.device_id`."""
    return [gpu.capability, *(f"0x{id.upper()}10DE" for id in gpu.pci_ids)]


def _python_test(plan: Plan) -> str:
    """It has no quotes, which Windows PowerShell drops from a program's arguments."""
    version = (plan.python or "3").removesuffix("t").split(".")
    return f"import sys; sys.exit(list(sys.version_info[:{len(version)}]) != [{', '.join(version)}])"


def _no_python(plan: Plan) -> str:
    return f"Python {plan.python or 3} is needed. Install it for the py launcher, or name it in PYTHON."


def _assignments(plan: Plan, shell: Shell) -> str:
    return join((f"{name}={value}" for name, value in plan.env.items()), shell)


def _pth_line(plan: Plan) -> str:
    return "; ".join(
        ["import os", *(f'os.environ.setdefault("{name}", "{value}")' for name, value in plan.env.items())]
    )


def _pip_steps(plan: Plan, shell: Shell) -> list[str]:
    steps = [join(step, shell) for step in pip_steps(plan)]
    return [step.replace("%", "%%") for step in steps] if shell == "cmd" else steps
