from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudaplan import InputError
from cudaplan.catalog import shipped
from cudaplan.request.names import AmbiguousGpuError, find_gpu

SPELLINGS = {
    "2.0": ["Quadro 6000"],
    "3.5": ["2x Tesla K40c", "K40", "GTX Titan"],
    "5.0": ["GTX 750Ti", "Quadro K2200", "MX130"],
    "5.2": ["GTX Titan X", "Titan X Maxwell", "GRID M60-2Q"],
    "5.3": ["Jetson Nano", "NVIDIA Tegra X1"],
    "6.1": ["RTX 1080Ti", "titanxp", "TITAN X (Pascal)", "gtx1060", "GTX 1060 with Max-Q Design"],
    "7.0": ["V100", "v100-32g", "0x1DF010DE", "Tesla V100-SXM2...", "GRID V100D-32Q", "DGX-2", "ml.p3.2xlarge"],
    "7.5": ["T4", "Tesla-T4-SHARED", "GRID T4-1Q", "geforce_rtx_2060", "Quadro RTX 6000", "Tesla T4 x4", "Turing"],
    "8.0": ["A100", "gpu:a100:4", "gpu:a100:4(S:0-1)", "nvidia_a100_3g.20gb", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb",
            "nvidia-tesla-a100", "GRID A100-1-5CME", "p4d.24xlarge", "A100 80 GB", "Standard_ND96asr_v4", "A30"],
    "8.6": ["3090", "gtx3090", "ＲＴＸ　３０９０", "A1000", "A10", "rtxa6000", "3050", "10de:2204", "0x2204", "8.6", "sm_86",
            "NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)", "GPU 0: NVIDIA A40 (UUID: GPU-12ab)", "RTX 2050"],
    "8.7": ["agx-orin", "Orin (nvgpu)", "Orin Nano"],
    "8.9": ["4070ti", "ADA 6000 RTX", "NVIDIA RTX6000-Ada-4Q", "RTX 3050 A", "l40s"],
    "9.0": ["NVIDIA GH200 480GB", "Grace Hopper", "8xH100", "nvidia-h100-mega-80gb", "H20-3e", "sm_90a"],
    "11.0": ["T4000", "Thor", "sm_101"],
    "12.0": ["5090D", "nvidia-rtx-pro-6000", "rtx-pro-server-6000", "RTX 6000 Blackwell"],
    "12.1": ["DGX Spark", "GB10"],
}  # fmt: skip
# Drivers print these for GPUs that they have no name for, so they say nothing of the capability.
PLACEHOLDERS = {"NVIDIA GeForce GPU", "NVIDIA Graphics Device", "NVIDIA DGX Display"}


@pytest.mark.parametrize(("name", "capability"), [(n, c) for c, names in SPELLINGS.items() for n in names])
def test_spellings(name, capability):
    gpu = find_gpu(name, shipped())
    assert str(gpu.capability) == capability
    assert find_gpu(gpu.name, shipped()).capability == gpu.capability


@pytest.mark.parametrize(
    "name",
    ["Titan X", "RTX 6000", "RTX 4000", "GT 730", "GeForce GTX TIT...", "Ampere", "DGX-1", "GTX 960 laptop"],
)
def test_ambiguous_names_offer_candidates_that_are_not(name):
    with pytest.raises(AmbiguousGpuError) as error:
        find_gpu(name, shipped())
    assert len({find_gpu(other, shipped()).capability for other in error.value.candidates}) > 1


@pytest.mark.parametrize(
    "name",
    [
        "RTX 3095",
        "A100D",
        "2204",
        "gpu:2",
        "rtx",
        "Tesla",
        "",
        "80GB",
        "RTX 3090 Foo",
        "13.0",
        *sorted(PLACEHOLDERS),
    ],
)
def test_unknown_names(name):
    with pytest.raises(InputError, match="not a known GPU"):
        find_gpu(name, shipped())


@pytest.mark.parametrize(
    "name", ["Radeon RX 7900 XTX", "RX 580", "MI300X", "Intel Arc A770", "Apple M2", "AMD Radeon Pro W6000"]
)
def test_other_vendors(name):
    with pytest.raises(InputError, match="not an NVIDIA GPU"):
        find_gpu(name, shipped())


def test_every_known_name_gives_its_capability_or_is_ambiguous():
    capabilities = defaultdict(set)
    for product in shipped().gpus:
        capabilities[product.name.removeprefix("NVIDIA ")].add(product.capability)
    for product in shipped().gpus:
        if len(capabilities[product.name.removeprefix("NVIDIA ")]) > 1:
            with pytest.raises(AmbiguousGpuError):
                find_gpu(product.name, shipped())
        elif product.name not in PLACEHOLDERS:
            for spelling in (
                product.name,
                product.name.replace(" ", "-"),
                product.name.lower().replace(" ", "_"),
            ):
                assert find_gpu(spelling, shipped()).capability == product.capability, spelling


def test_every_pci_id_instance_and_vgpu_is_found():
    catalog = shipped()
    for product in catalog.gpus:
        for pci_id in product.pci_ids:
            gpu = find_gpu(f"10de:{pci_id}", catalog)
            assert gpu.capability == find_gpu(gpu.name, catalog).capability == product.capability
    for instance in catalog.instances:
        assert find_gpu(instance.name, catalog)[::2] == (instance.gpu, instance.machine)
    for vgpu in catalog.vgpus:
        assert find_gpu(f"{vgpu.stem}-4C", catalog).capability == vgpu.capability


@given(st.sampled_from([p for p in shipped().gpus if p.name not in PLACEHOLDERS]), st.data())
def test_the_order_of_words_never_changes_the_capability(product, data):
    words = data.draw(st.permutations(product.name.split()))
    try:
        gpu = find_gpu(" ".join(words), shipped())
    except InputError:
        return
    assert gpu.capability == product.capability


@given(st.text(max_size=60))
def test_any_text_gives_a_gpu_or_an_input_error(text):
    try:
        assert find_gpu(text, shipped()).capability in shipped().architecture
    except InputError as error:
        assert "\n" not in str(error)
