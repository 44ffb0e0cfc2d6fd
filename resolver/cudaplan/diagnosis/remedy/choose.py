"""Choose the kind of remedy for a cause."""

from cudaplan.diagnosis.remedy import arch_list, host, install
from cudaplan.diagnosis.remedy.case import Case
from cudaplan.diagnosis.result import Remedy
from cudaplan.model.answer import Finding


def smallest(case: Case, others: list[Finding]) -> Remedy:
    finding, symptom = case.finding, case.cause.symptom
    code = finding.code
    errors = {other.code: other for other in others if other.severity == "error"}
    foreign = case.setup.clues.value("foreign") if not case.stack.gpus else None
    if foreign == "macos":
        return case.advice("A Mac has no CUDA. Have the program use the `mps` or `cpu` device.")
    if foreign == "none" and code == "cpu_only_build":
        return case.advice("With no NVIDIA GPU there is no CUDA. Have the program use the `cpu` device.")
    if symptom and symptom.error.beside_torch and case.cause.from_line:
        return case.advice(symptom.error.fix)
    if code in arch_list.CODES:
        if "torch_missing_arch" in errors:
            return install.the_plan(case, "No arch list helps while torch itself has no code for this GPU.")
        if "cuda_mismatch" in errors and code == "nvcc_unsupported_arch":
            return host.toolkit(case, errors["cuda_mismatch"])
        return arch_list.rebuild(case)
    if code == "cuda_mismatch" and "extensions" in finding.affects:
        if any(other.code == "torch_missing_arch" and other.severity != "note" for other in others):
            return install.the_plan(
                case, "A toolkit of torch's CUDA would not do: that CUDA does not serve this GPU."
            )
        return host.toolkit(case, finding)
    if code == "host_compiler_unsupported":
        return host.compiler(case)
    if code == "ptx_too_new":
        return host.driver_for_ptx(case)
    is_torch = code != "driver_dropped_gpu" and (code != "known_fault" or case.stack.torch)
    if is_torch and finding.affects != ("extensions",) and install.changes_torch(case):
        return install.the_plan(case, finding.fix)
    if code == "driver_too_old" and not case.cause.from_line:
        return host.driver(case)
    if code == "torch_missing_arch" and case.setup.gpus.here:
        return case.advice(
            "No known build of torch serves this GPU on this machine. Build torch from source, or use the CPU."
        )
    is_for_a_gpu = code in ("torch_missing_arch", "cpu_only_build", "no_such_build") and not case.stack.gpus
    return case.advice(finding.fix, "For the exact line, name your GPU with --gpu." * is_for_a_gpu)
