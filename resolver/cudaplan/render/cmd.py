"""A cmd script that checks the machine, then installs the plan. It is safe to run twice."""

import re

from cudaplan.model.answer import Answer, Plan
from cudaplan.render import updating
from cudaplan.render.gpu_check import SKIP_HINT, ExpectedGpu, expected_gpus, planned_for
from cudaplan.render.header import comment, header
from cudaplan.render.windows import (
    LINKED_COPY,
    NO_GPU,
    NO_IMPORT,
    PTH,
    REWRITTEN,
    TOOLKIT_FILES,
    assignments,
    needs_pth,
    no_python,
    no_toolkit,
    pip_lines,
    pth_line,
    python_test,
    require_windows,
    spellings,
    usage,
)
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import conda_options, join, set_variable


def cmd_script(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    require_windows(plan)
    expected = expected_gpus(answer, resolver.catalog)
    query = 'nvidia-smi "--query-gpu=%field%,driver_version" "--format=csv,noheader"'
    lines = [
        "@echo off",
        # cmd expands `%` even in a remark, and `/?` there prints its help.
        *(re.sub(r"[%^&|]|/\?", " ", line) for line in header(answer, plan, plan.prerequisites, "rem")),
        *comment([usage(plan)], "rem"),
        "setlocal DisableDelayedExpansion",
        'set "backup="',
        'if "%CUDAPLAN_SKIP_GPU_CHECK%"=="1" goto checked',
        'set "field=compute_cap"',
        f"call {query} >nul 2>nul",
        'if %ERRORLEVEL% neq 0 set "field=pci.device_id"',
        *_step(f"call {query} >nul", NO_GPU),
        'set "state=none"',
        f'for /f "usebackq tokens=1,2 delims=, " %%a in (`{query}`) do call :gpu "%%a" "%%b"',
        'if not "%state%"=="right" goto fail',
        ":checked",
        *_tools(plan),
        *_claim_prefix(plan),
        *(set_variable(name, value, "cmd") for name, value in plan.env.items()),
        *(_conda(plan) if plan.conda.specs else _venv(plan)),
        *[f'>"%prefix%\\{PTH}" echo {pth_line(plan)}'] * needs_pth(plan),
        'set "PATH=%prefix%;%prefix%\\Scripts;%prefix%\\Library\\bin;%PATH%"',
        "if not defined dropped goto install",
        *_step('"%installed%" -m pip uninstall --yes %dropped%', "pip failed."),
        ":install",
        *(
            line
            for step in pip_lines(plan, "cmd")
            for line in _step(f'"%installed%" -m pip {step}', "pip failed.")
        ),
        *_step('"%installed%" -I -c "import torch"', NO_IMPORT) * bool(plan.torch),
        *_finish(plan),
        'echo cudaplan: installed in "%prefix%"',
        "exit /b 0",
        "",
        ":fail",
        ">&2 echo cudaplan: %why%",
        "call :restore",
        "exit /b 1",
        "",
        *_update_routines(plan),
        "",
        *_gpu(expected),
    ]
    # cmd misses labels in a file whose lines end with LF alone.
    return "\r\n".join(lines) + "\r\n"


def _claim_prefix(plan: Plan) -> list[str]:
    python = "python.exe" if plan.conda.specs else "Scripts\\python.exe"
    mark, record = f'"%prefix%\\{updating.MARK}"', f'"%prefix%\\{updating.RECORD}"'
    no_backup = "The earlier environment could not be backed up. Is it in use?"
    return [
        f'if not defined CUDAPLAN_ENV set "CUDAPLAN_ENV={updating.default_folder(plan)}"',
        'for %%p in ("%CUDAPLAN_ENV%") do set "prefix=%%~fp"',
        'if "%prefix:~-1%"=="\\" set "prefix=%prefix:~0,-1%"',
        f'set "backup=%prefix%{updating.BACKUP}"',
        "call :restore",
        'set "why=An earlier update cannot be undone while its folder is in use."',
        'if exist "%backup%" goto fail',
        'if not exist "%prefix%" mkdir "%prefix%"',
        *(f'set "{name}="' for name in ("mark", "dropped", "anew")),
        'for /f "delims=" %%f in (\'dir /a /b "%prefix%" 2^>nul\') do set "mark=other"',
        f"if exist {mark} set /p mark=<{mark}",
        "if not defined mark goto claimed",
        f'if "%mark%"=="{plan.id}" goto claimed',
        f'set "why=The folder in CUDAPLAN_ENV {updating.OTHER_FILES}"',
        f"if not exist {mark} goto fail",
        f'set "why=The folder in CUDAPLAN_ENV {updating.OTHER_PLAN}"',
        'if not "%CUDAPLAN_UPDATE%"=="1" goto fail',
        f'if not exist {record} set "anew=1"',
        f'if exist {record} for /f "usebackq tokens=1,2" %%a in ({record}) do call :compare "%%a" "%%b"',
        "if defined anew goto anew",
        *_step(
            f'"%prefix%\\{python}" -I -c "{LINKED_COPY}" "%prefix%" "%backup%.tmp" {REWRITTEN}', no_backup
        ),
        *_step('move "%backup%.tmp" "%backup%" >nul', no_backup),
        "goto claimed",
        ":anew",
        'set "dropped="',
        *_step('move "%prefix%" "%backup%" >nul', no_backup),
        'mkdir "%prefix%"',
        ":claimed",
        f">{mark} echo {plan.id}",
    ]


def _finish(plan: Plan) -> list[str]:
    record, kept = f'"%prefix%\\{updating.RECORD}"', f"%prefix%{updating.PREVIOUS}"
    return [
        f"type nul >{record}",
        *(f">>{record} echo {line}" for line in updating.record_lines(plan)),
        'if not exist "%backup%" goto finished',
        "if defined anew goto keep",
        'move "%backup%" "%backup%.tmp" >nul',
        'rmdir /s /q "%backup%.tmp"',
        "goto finished",
        ":keep",
        f'set "kept={kept}"',
        f'if exist "%kept%\\{updating.MARK}" rmdir /s /q "%kept%"',
        'if exist "%kept%" set "kept=%kept%.%RANDOM%"',
        'move "%backup%" "%kept%" >nul',
        f'echo cudaplan: {updating.MADE_ANEW} "%kept%"',
        ":finished",
    ]


def _update_routines(plan: Plan) -> list[str]:
    return [
        ":compare",
        *(f'if "%~1"=="{key}" exit /b 0' for key, _ in updating.parts(plan)),
        'if "%~2"=="" set "anew=1"',
        'set "dropped=%dropped% %~2"',
        "exit /b 0",
        "",
        ":restore",
        "if not defined backup exit /b 0",
        'if exist "%backup%.tmp" rmdir /s /q "%backup%.tmp"',
        'if not exist "%backup%" exit /b 0',
        'if exist "%prefix%" move "%prefix%" "%backup%.tmp" >nul',
        # `move` would put the backup inside a folder that is still there.
        'if exist "%prefix%" exit /b 0',
        'move "%backup%" "%prefix%" >nul',
        f">&2 echo cudaplan: {updating.RESTORED}",
        'if exist "%backup%.tmp" rmdir /s /q "%backup%.tmp"',
        "exit /b 0",
    ]


def _step(command: str, why: str) -> list[str]:
    """`if errorlevel 1` would miss a crash, whose status is negative."""
    return [f'set "why={why}"', command, "if %ERRORLEVEL% neq 0 goto fail"]


def _gpu(expected: list[ExpectedGpu]) -> list[str]:
    return [
        ":gpu",
        'if "%state%"=="none" set "state=right"',
        'set "branch=0"',
        'for /f "delims=." %%v in ("%~2") do set "branch=%%v"',
        'set "lowest="',
        *(
            f'for %%k in ({" ".join(spellings(gpu))}) do if /i "%~1"=="%%k" set "{name}={value}"'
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


def _tools(plan: Plan) -> list[str]:
    names = {need.name for need in plan.prerequisites}
    if plan.conda.specs:
        lines = ['if not defined CONDA_EXE set "CONDA_EXE=conda"']
    else:
        lines = [f'set "base=py -{plan.python or 3}"', 'if defined PYTHON set base="%PYTHON%"']
        lines += _step(f'call %base% -c "{python_test(plan)}"', no_python(plan))
    if "nvcc" in names:
        lines += [
            'set "toolkit=%CUDA_HOME%"',
            'if not defined toolkit set "toolkit=%CUDA_PATH%"',
            'if not defined toolkit for %%n in (nvcc.exe) do set "toolkit=%%~dp$PATH:n.."',
            f'set "why={no_toolkit(plan)}"',
            *(f'if not exist "%toolkit%\\{file}" goto fail' for file in TOOLKIT_FILES),
            f'"%toolkit%\\{TOOLKIT_FILES[0]}" --version | findstr /c:"release {plan.nvcc}," >nul',
            "if %ERRORLEVEL% neq 0 goto fail",
        ]
    if "msvc" in names:
        lines += [*_step("where /q cl", "cl.exe is not on PATH."), 'set "DISTUTILS_USE_SDK=1"']
    return lines


def _venv(plan: Plan) -> list[str]:
    return [
        'set "installed=%prefix%\\Scripts\\python.exe"',
        'if exist "%prefix%\\Scripts\\pip.exe" goto made',
        *_step('call %base% -m venv "%prefix%"', "venv failed."),
        ":made",
    ]


def _conda(plan: Plan) -> list[str]:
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
            f'{conda} env config vars set --prefix "%prefix%" {assignments(plan, "cmd")}', "conda failed."
        )
    return lines
