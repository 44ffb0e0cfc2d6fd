"""A PowerShell script that checks the machine, then installs the plan. It is safe to run twice."""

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


def powershell_script(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    require_windows(plan)
    body = [
        "$ErrorActionPreference = 'Stop'",
        "$PSNativeCommandUseErrorActionPreference = $false",
        'function Confirm-Step($Why) { if ($LASTEXITCODE) { throw "cudaplan: $Why" } }',
        *_gpus(expected_gpus(answer, resolver.catalog)),
        *_tools(plan),
        *_claim_prefix(plan),
        *(set_variable(name, value, "powershell") for name, value in plan.env.items()),
        *(_conda(plan) if plan.conda.specs else _venv(plan)),
        *[f"Set-Content -Encoding ascii -LiteralPath (Join-Path $prefix '{PTH}') -Value '{pth_line(plan)}'"]
        * needs_pth(plan),
        "$env:PATH = ((@($prefix) + ('Scripts', 'Library\\bin' | ForEach-Object { Join-Path $prefix $_ })) + $env:PATH)"
        " -join [IO.Path]::PathSeparator",
        "if ($dropped) { & $python -m pip uninstall --yes @dropped; Confirm-Step 'pip failed.' }",
        *(f"& $python -m pip {step}; Confirm-Step 'pip failed.'" for step in pip_lines(plan, "powershell")),
        *[f"& $python -I -c 'import torch'; Confirm-Step '{NO_IMPORT}'"] * bool(plan.torch),
        *_finish(plan),
        'Write-Host "cudaplan: installed in $prefix"',
    ]
    lines = [
        *header(answer, plan, plan.prerequisites),
        *comment([usage(plan), "One block, so that nothing runs until the whole script has arrived."]),
        "& {",
        "    $path, $backup = $env:PATH, $null",
        "    function Remove-Folder($Folder) {",
        "        if (Test-Path -LiteralPath $Folder) { Remove-Item -Recurse -Force -LiteralPath $Folder }",
        "    }",
        "    function Restore-Backup {",
        "        if (-not $backup -or -not (Test-Path -LiteralPath $backup)) { return }",
        '        if (Test-Path -LiteralPath $prefix) { [IO.Directory]::Move($prefix, "$backup.tmp") }',
        "        [IO.Directory]::Move($backup, $prefix)",
        f"        Write-Host 'cudaplan: {updating.RESTORED}'",
        '        Remove-Folder "$backup.tmp"',
        "    }",
        "    try {",
        *(f"        {line}" for line in body),
        "    } finally { $env:PATH = $path; Restore-Backup }",
        "}",
    ]
    return "\n".join(lines) + "\n"


def _claim_prefix(plan: Plan) -> list[str]:
    keys = ", ".join(f"'{key}'" for key, _ in updating.parts(plan))
    python = "python.exe" if plan.conda.specs else "Scripts\\python.exe"
    return [
        f"$prefix = if ($env:CUDAPLAN_ENV) {{ $env:CUDAPLAN_ENV }} else {{ '{updating.default_folder(plan)}' }}",
        "$prefix = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($prefix).TrimEnd('\\', '/')",
        f'$backup, $dropped, $anew = "${{prefix}}{updating.BACKUP}", @(), $false',
        f"$mark, $record = (Join-Path $prefix '{updating.MARK}'), (Join-Path $prefix '{updating.RECORD}')",
        'Remove-Folder "$backup.tmp"',
        "Restore-Backup",
        f"$ours = (Test-Path -LiteralPath $mark) -and ((Get-Content -LiteralPath $mark) -eq '{plan.id}')",
        "if (-not $ours -and (Test-Path -LiteralPath $prefix) -and (Get-ChildItem -Force -LiteralPath $prefix)) {",
        f'    if (-not (Test-Path -LiteralPath $mark)) {{ throw "cudaplan: $prefix {updating.OTHER_FILES}" }}',
        f"    if ($env:CUDAPLAN_UPDATE -ne '1') {{ throw \"cudaplan: $prefix {updating.OTHER_PLAN}\" }}",
        "    $anew = -not (Test-Path -LiteralPath $record)",
        "    foreach ($line in @(if (-not $anew) { Get-Content -LiteralPath $record })) {",
        "        $key, $name = $line -split ' '",
        f"        if ($key -notin {keys}) {{ if ($name) {{ $dropped += $name }} else {{ $anew = $true }} }}",
        "    }",
        "    if ($anew) {",
        "        $dropped = @()",
        "        [IO.Directory]::Move($prefix, $backup)",
        "    } else {",
        f"        & (Join-Path $prefix '{python}') -I -c '{LINKED_COPY}' $prefix \"$backup.tmp\" {REWRITTEN}",
        "        Confirm-Step 'the earlier environment could not be backed up.'",
        '        [IO.Directory]::Move("$backup.tmp", $backup)',
        "    }",
        "}",
        "[void][IO.Directory]::CreateDirectory($prefix)",
        f"Set-Content -Encoding ascii -LiteralPath $mark -Value '{plan.id}'",
    ]


def _finish(plan: Plan) -> list[str]:
    record = ", ".join(f"'{line}'" for line in updating.record_lines(plan))
    return [
        f"Set-Content -Encoding ascii -LiteralPath $record -Value {record}",
        "if ($anew) {",
        f'    $kept = "${{prefix}}{updating.PREVIOUS}"',
        f"    if (Test-Path -LiteralPath (Join-Path $kept '{updating.MARK}')) {{ Remove-Folder $kept }}",
        '    if (Test-Path -LiteralPath $kept) { $kept = "$kept.$PID" }',
        "    [IO.Directory]::Move($backup, $kept)",
        f'    Write-Host "cudaplan: {updating.MADE_ANEW} $kept"',
        "} elseif (Test-Path -LiteralPath $backup) {",
        '    [IO.Directory]::Move($backup, "$backup.tmp")',
        '    Remove-Folder "$backup.tmp"',
        "}",
    ]


def _gpus(expected: list[ExpectedGpu]) -> list[str]:
    return [
        "if ($env:CUDAPLAN_SKIP_GPU_CHECK -ne '1') {",
        f"    if (-not (Get-Command nvidia-smi -ErrorAction SilentlyContinue)) {{ throw 'cudaplan: {NO_GPU}' }}",
        "    $planned = @{}",
        *(
            f"    '{' '.join(spellings(gpu))}' -split ' ' |"
            f" ForEach-Object {{ $planned[$_] = {gpu.lowest_driver}, {gpu.highest_driver} }}"
            for gpu in expected
        ),
        "    foreach ($field in 'compute_cap', 'pci.device_id') {",
        "        $gpus = nvidia-smi \"--query-gpu=$field,driver_version,name\" '--format=csv,noheader'",
        "        if (-not $LASTEXITCODE) { break }",
        "    }",
        f"    if ($LASTEXITCODE -or -not $gpus) {{ throw 'cudaplan: {NO_GPU}' }}",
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


def _tools(plan: Plan) -> list[str]:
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
            need("$base", no_python(plan)),
            f"& $base @options -c '{python_test(plan)}'; Confirm-Step '{no_python(plan)}'",
        ]
    if "nvcc" in names:
        files = ", ".join(f"'{file}'" for file in TOOLKIT_FILES)
        lines += [
            "$nvcc = Get-Command nvcc -ErrorAction SilentlyContinue",
            "$toolkit = if ($env:CUDA_HOME) { $env:CUDA_HOME } elseif ($env:CUDA_PATH) { $env:CUDA_PATH }",
            "    elseif ($nvcc) { Split-Path (Split-Path $nvcc.Source) }",
            f"if (-not $toolkit -or ({files} | Where-Object {{ -not (Test-Path -LiteralPath (Join-Path $toolkit $_)) }}) -or",
            f"    \"$(& (Join-Path $toolkit '{TOOLKIT_FILES[0]}') --version)\" -notlike '*release {plan.nvcc},*') {{",
            f"    throw 'cudaplan: {no_toolkit(plan)}'",
            "}",
        ]
    if "msvc" in names:
        lines += [need("cl", "cl.exe is not on PATH."), "$env:DISTUTILS_USE_SDK = '1'"]
    return lines


def _venv(plan: Plan) -> list[str]:
    return [
        "$python = Join-Path $prefix 'Scripts\\python.exe'",
        "if (-not (Test-Path -LiteralPath (Join-Path $prefix 'Scripts\\pip.exe'))) {",
        "    & $base @options -m venv $prefix; Confirm-Step 'venv failed.'",
        "}",
    ]


def _conda(plan: Plan) -> list[str]:
    lines = [
        "$python = Join-Path $prefix 'python.exe'",
        # `create` refuses or wipes a folder that holds the mark. With this file, it is an empty environment.
        "[void][IO.Directory]::CreateDirectory((Join-Path $prefix 'conda-meta'))",
        "[IO.File]::AppendAllText((Join-Path $prefix 'conda-meta\\history'), '')",
        set_variable("CONDA_OVERRIDE_CUDA", plan.cuda, "powershell"),
        f"& $conda install --prefix $prefix {join(conda_options(plan), 'powershell')}; Confirm-Step 'conda failed.'",
    ]
    if plan.env:
        settings = assignments(plan, "powershell")
        lines.append(
            f"& $conda env config vars set --prefix $prefix {settings}; Confirm-Step 'conda failed.'"
        )
    return lines
