"""Messages about libraries that would not load, and about a CUDA_HOME that holds no toolkit."""

import shlex

from cudaplan.catalog import Catalog
from cudaplan.catalog.packages import releases
from cudaplan.model import linking
from cudaplan.model.issue import Issue
from cudaplan.model.stack import Component, Stack
from cudaplan.model.versions import matches
from cudaplan.rules.messages.names import Words, label


def words(issue: Issue, stack: Stack, catalog: Catalog) -> Words:
    fault = issue.details
    if isinstance(fault, linking.IncompleteToolkit):
        message = (
            f"torch would take {fault.home} as CUDA_HOME, which has no {' and no '.join(fault.missing)}."
        )
        if fault.real_home:
            return (
                message,
                f"Name the toolkit that this nvcc belongs to: CUDA_HOME={shlex.quote(fault.real_home)}",
            )
        return message, "Install the whole CUDA toolkit, and name its folder in CUDA_HOME."
    assert isinstance(fault, linking.LoadFailure)
    component = stack.components.get(fault.package)
    name = label(component.artifact) if component and component.artifact else fault.package
    match fault:
        case linking.UndefinedSymbols(symbols=symbols):
            count = f"{len(symbols)} symbols" if symbols[1:] else "a symbol"
            return (
                f"{name} was built for another torch: {fault.library} needs {count} that "
                f'{label(stack.torch_build)} lacks, so it fails with "undefined symbol: {symbols[0]}".',
                _matching_build(fault.package, stack, catalog),
            )
        case linking.MissingLibrary(needed=needed, other_versions=others):
            message = f"{name} cannot load: {fault.library} needs {needed}, which is nowhere to be found."
            if fault.when != "loading":
                part = "to use the GPU" if fault.when == "any use" else "for some of its functions"
                message = f"{name} opens {needed} {part}, and it is nowhere to be found."
            holder = _runtime_wheel(needed, component, catalog) or f"the package that holds {needed}"
            if others:
                return (
                    f"{message} The environment has {', '.join(others)}.",
                    f"Install a build of {fault.package} for that version, or {holder}.",
                )
            return message, f"Install {holder}, or add the folder that has it to LD_LIBRARY_PATH."
        case linking.LibraryOffPath(needed=needed, folder=folder):
            return (
                f"{fault.library} needs {needed}, which the loader finds only if {fault.package} or another "
                "package has loaded it by its path.",
                f"If that fails, add {folder} to LD_LIBRARY_PATH.",
            )
        case linking.MissingVersion(version=version, provider=provider):
            return (
                f"{name} cannot load: {fault.library} needs {version}, which {provider} lacks.",
                f"Build {fault.package} from source on this machine, or use a newer {provider.rpartition('/')[2]}.",
            )
        case linking.ShadowedLibraries(folder=folder, names=names, symbols=symbols):
            message = (
                f"LD_LIBRARY_PATH puts {folder} first, which holds another version of {', '.join(names)}."
            )
            if symbols:
                message += f' {name} then fails with "undefined symbol: {symbols[0]}".'
            else:
                message += f" {name} may then load a mix of versions."
            return message, f"Take {folder} out of LD_LIBRARY_PATH, or unload the module that adds it."
    raise TypeError(fault)


def _runtime_wheel(needed: str, component: Component | None, catalog: Catalog) -> str | None:
    cuda = component and component.artifact and component.artifact.cuda
    return (
        catalog.runtime_wheels.get((needed.removeprefix("lib").partition(".")[0], cuda.major))
        if cuda
        else None
    )


def _matching_build(package: str, stack: Stack, catalog: Catalog) -> str:
    component = stack.components.get(package)
    if component and component.artifact and component.artifact.kind == "built":
        return f"Rebuild {package} beside this torch, with no cache and no build isolation."
    if stack.torch and package in catalog.companion_packages:
        for version in sorted(catalog.companion_versions(stack.torch, package))[-1:]:
            return f"Install {package} {version.public}, which is built for torch {stack.torch}."
    for one in releases(package, stack.os, stack.machine, catalog) if stack.torch else ():
        if stack.torch and one.built_against and matches(one.built_against, stack.torch):
            return f"Install {package} {one.full_version}, which is built for torch {stack.torch}."
    return f"Install the release of {package} that is built for torch {stack.torch}, or build it from source."
