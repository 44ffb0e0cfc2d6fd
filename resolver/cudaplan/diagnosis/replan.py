"""A plan for the same machine. It changes torch's version only if nothing else helps, and the driver last."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from cudaplan.diagnosis.assembly import Setup
from cudaplan.errors import InputError
from cudaplan.model.answer import Plan, Request
from cudaplan.model.stack import Stack
from cudaplan.request.question import Question
from cudaplan.resolution import Resolver
from cudaplan.resolution.alternatives import changes
from cudaplan.resolution.candidates import Candidate
from cudaplan.resolution.choice import best


def differs(plan: Plan, stack: Stack) -> bool:
    """Whether the plan's torch is another build than the stack's."""
    return (plan.torch, plan.cuda) != (str(stack.torch), str(stack.cuda)) or stack.torch_build.cpu_only


def replan(
    setup: Setup,
    stack: Stack,
    given: Request,
    resolver: Resolver,
    *,
    builds: bool,
    packages: tuple[str, ...] = (),
) -> Plan | None:
    """`builds`: extensions will be compiled, so the plan needs a toolchain. It has `packages` where it can."""
    stack = stack if builds else stack._replace(needs=stack.needs - {"extensions"})
    if not setup.gpus.here:
        return None
    catalog = resolver.catalog
    if not stack.torch and stack.torch_build.targets:
        # torch's warning dates it, and the user's code may not bear a much later one.
        alike = (
            build.torch
            for build in catalog.builds
            if set(build.targets) == set(stack.torch_build.targets or ())
        )
        stack = stack.with_torch(version=max(alike, default=None))
    companions = [name for name in stack.components if name in catalog.companion_packages]
    companions = list(dict.fromkeys((*companions, *packages)))
    named = " ".join(given.packages)
    base = Request(
        os=stack.os,
        machine=stack.machine,
        installer="conda" if setup.torch.conda else None,
        sources=given.sources,
        needs=tuple(stack.needs),
        packages=(*given.packages, *(name for name in companions if name not in named)),
        extension_packages=given.extension_packages,
        prefer=given.prefer,
    )
    try:
        question = resolver.understand(base)
    except InputError:
        # The site allows no source that this installer can use.
        return None
    host = question.stack._replace(
        gpus=setup.gpus.here, driver=stack.driver, glibc=stack.glibc, python=stack.python
    )
    relaxed = (
        host,
        host._replace(python=None),
        host._replace(driver=None),
        host._replace(python=None, driver=None),
    )
    for place, kept in enumerate(relaxed):
        if kept in relaxed[:place]:
            continue
        for wanted in dict.fromkeys((question.packages, question.packages[: len(given.packages)])):
            for _, candidate in _attempts(
                question._replace(stack=kept, packages=wanted), setup, stack, resolver
            ):
                if candidate and candidate.status == "ok":
                    return resolver.plan(candidate)
    return None


def _attempts(
    question: Question, setup: Setup, stack: Stack, resolver: Resolver
) -> Iterator[tuple[Question, Candidate | None]]:
    exact = SpecifierSet(f"=={stack.torch}") if stack.torch and len(stack.torch.release) > 2 else None
    minor = SpecifierSet(f"=={stack.torch.major}.{stack.torch.minor}.*") if stack.torch else None
    cuda = SpecifierSet(f"=={stack.cuda}") if stack.cuda else None
    nvcc = stack.nvcc if "extensions" in stack.needs else None
    # A build for the toolkit's own CUDA suits packages that insist on the same minor version too.
    toolkit = SpecifierSet(f"=={nvcc}") if nvcc else None
    pairs = dict.fromkeys(((toolkit or cuda, nvcc), (cuda, nvcc), (None, nvcc), (cuda, None), (None, None)))
    for torch in dict.fromkeys((exact or minor, minor)):
        for gpus in dict.fromkeys((setup.gpus.all, setup.gpus.here)):
            for wanted, builder in pairs:
                asked = question._replace(
                    torch=torch, cuda=wanted, stack=question.stack._replace(gpus=gpus, nvcc=builder)
                )
                yield asked, best(asked, resolver.catalog)
    change = next(changes(question._replace(torch=minor), resolver.catalog), None) if minor else None
    if change and "torch" in change.fields:
        yield change.question, change.candidate
