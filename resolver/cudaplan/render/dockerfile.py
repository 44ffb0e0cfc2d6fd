"""A Dockerfile for a plan, on an image that is known to exist."""

from packaging.specifiers import SpecifierSet

from cudaplan.catalog.records import Image
from cudaplan.errors import FileRefusedError
from cudaplan.model.answer import Answer, Plan
from cudaplan.render.header import comment, header
from cudaplan.render.manifests import conda_specs
from cudaplan.resolution import Resolver
from cudaplan.resolution.commands import LIBRARY_PATH, join, pip_build, pip_install


def dockerfile(answer: Answer, plan: Plan, resolver: Resolver) -> str:
    if plan.os != "linux":
        raise FileRefusedError(
            "CUDA does not run in Windows containers. Plan for Linux, which Docker Desktop runs."
        )
    needs = {need.name: need for need in plan.prerequisites}
    lines = header(answer, plan, (need for need in plan.prerequisites if need.name == "driver"))
    toolkit = _image(plan, resolver, "cuda", plan.nvcc) if "nvcc" in needs else None
    if "nvcc" in needs and not toolkit and not needs["nvcc"].conda:
        raise FileRefusedError(
            f"Extensions need nvcc {plan.nvcc}, and no nvidia/cuda image with it and a fitting gcc is known to "
            "exist (NVIDIA deletes old tags). Use a newer CUDA, or the sh script on an image of your own."
        )
    only_python = not (
        plan.conda.specs or needs.keys() - {"python", "driver", "glibc", LIBRARY_PATH} or _needs_git(plan)
    )
    slim = _image(plan, resolver, "python", plan.python) if only_python else None
    if slim:
        lines.append(f"FROM {_named(slim, resolver)}")
        python = "python"
    else:
        lines += _conda_stage(plan, resolver, toolkit)
        python = f"/opt/conda/bin/conda run --no-capture-output --prefix {_prefix(plan)} python"
    if plan.name:
        lines.append(f'LABEL org.opencontainers.image.title="{plan.name}"')
    if toolkit:
        lines += comment(
            [
                "The base image asks for a driver of its own minor version, and on an older one it loads its",
                "forward-compatibility libraries, which refuse a GeForce. This plan needs neither.",
            ]
        )
        lines.append(f'ENV NVIDIA_REQUIRE_CUDA="cuda>={toolkit.version.partition(".")[0]}.0"')
        lines.append("RUN rm -rf /usr/local/cuda/compat")
    else:
        # NVIDIA's own images set these; the container runtime needs them to mount the driver.
        lines.append("ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility")
    lines += comment(["GKE mounts the driver here, and sets no path to it."])
    lines.append('ENV PATH="$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH="/usr/local/nvidia/lib64"')
    lines += [f'ENV {name}="{value}"' for name, value in plan.env.items()]
    if plan.requirements:
        lines.append(f"RUN {python} -m pip {join(pip_install(plan), 'sh')} --no-cache-dir")
    if plan.extension_packages:
        lines.append(f"RUN {python} -m pip {join(pip_build(plan), 'sh')}")
    if LIBRARY_PATH in needs:
        lines += comment([f"For the loader's library path. {needs[LIBRARY_PATH].how}"])
        folders = "glob.glob(sysconfig.get_path('purelib') + '/nvidia/*/lib')"
        lines.append(f'RUN {python} -c "import glob, sysconfig; print(*{folders}, sep=chr(10))" \\')
        lines.append("    >/etc/ld.so.conf.d/nvidia-wheels.conf && ldconfig")
    if not slim:
        # Activation is what points builds at conda's compilers.
        lines.append(
            f'ENTRYPOINT ["/opt/conda/bin/conda", "run", "--no-capture-output", "--prefix", "{_prefix(plan)}"]'
        )
        lines.append('CMD ["python"]')
    return "\n".join(lines) + "\n"


def _prefix(plan: Plan) -> str:
    return f"/opt/envs/{plan.name}" if plan.name else "/opt/cudaplan"


def _needs_git(plan: Plan) -> bool:
    return any("git+" in package for package in (*plan.requirements, *plan.extension_packages))


def _conda_stage(plan: Plan, resolver: Resolver, toolkit: Image | None) -> list[str]:
    conda = _image(plan, resolver, "conda", "")
    if conda is None:
        raise FileRefusedError("No known base image has a glibc that suits this plan.")
    lines = [f"FROM {_named(toolkit or conda, resolver)}"]
    specs = conda_specs(plan)
    if toolkit:
        lines.append(f"COPY --from={_named(conda, resolver)} /opt/conda /opt/conda")
        in_image = {
            spec for need in plan.prerequisites if need.name in ("nvcc", "g++") for spec in need.conda
        }
        specs = [spec for spec in specs if spec not in in_image or spec in plan.conda.specs]
    if _needs_git(plan):
        specs.append("git")
    channels = plan.conda.channels or (resolver.mirrors.channel("conda-forge"),)
    options = ["--yes", "--override-channels", *(word for name in channels for word in ("--channel", name))]
    return [
        *lines,
        f"RUN CONDA_OVERRIDE_CUDA={plan.cuda} /opt/conda/bin/conda create --prefix {_prefix(plan)} "
        f"{join([*options, *specs], 'sh')} \\",
        "    && /opt/conda/bin/conda clean --all --yes",
        f'ENV PATH="{_prefix(plan)}/bin:$PATH"',
    ]


def _image(plan: Plan, resolver: Resolver, kind: str, version: str | None) -> Image | None:
    """The newest image of this kind whose glibc and gcc suit the plan."""
    allowed = {need.name: SpecifierSet(need.specifier) for need in plan.prerequisites}
    fitting = [
        image
        for image in resolver.catalog.images
        if (image.kind, image.version) == (kind, version)
        and image.glibc in allowed.get("glibc", SpecifierSet())
        and (not image.gcc or image.gcc in allowed.get("g++", SpecifierSet()))
    ]
    return max(fitting, key=lambda image: image.glibc, default=None)


def _named(image: Image, resolver: Resolver) -> str:
    registry = resolver.mirrors.image_registry
    return f"{registry}/{image.image}" if registry else image.image
