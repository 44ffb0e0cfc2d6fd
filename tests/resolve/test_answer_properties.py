"""What holds for every answer, over seeded requests."""

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from cudaplan import InputError, resolve

GPUS = ["K80", "GTX 1080 Ti", "V100", "T4", "A10", "H100", "RTX 5090", "Jetson AGX Orin", "GH200"]
PACKAGES = [
    "vllm", "vllm==0.8.5", "xformers", "xformers==0.0.28.post3", "bitsandbytes==0.45.5", "flash-attn", "cupy",
    "torchvision", "torchvision==0.15.2", "timm", "numpy>=2", "onnxruntime-gpu",
]  # fmt: skip
WORDS = {
    "torch": ["1.7", "2.1", "2.5.1+cu121", "2.5.1+cpu", "2.8", "2.20"],
    "cuda": ["11.8", "12.1", "13.0"],
    "driver": ["470", "535", "580"],
    "python": ["3.8", "3.12", "3.14"],
    "nvcc": ["11.8", "12.4"],
}


@st.composite
def requests(draw):
    """Each version stands either in the free text or in its field."""
    fields = {"gpus": draw(st.lists(st.sampled_from(GPUS), min_size=1, max_size=2, unique=True))}
    chosen = draw(
        st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in WORDS.items()})
    )
    in_text = {name for name in chosen if draw(st.booleans())}
    fields |= {name: value for name, value in chosen.items() if name not in in_text}
    fields["query"] = ", ".join(f"{name} {chosen[name]}" for name in sorted(in_text))
    fields["packages"] = draw(
        st.lists(st.sampled_from(PACKAGES), max_size=2, unique_by=lambda text: text[:6])
    )
    fields["needs"] = draw(st.sampled_from([[], [], ["extensions"], ["compile"]]))
    fields["prefer"] = draw(st.sampled_from(["newest", "newest", "oldest"]))
    return fields


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(requests())
def test_a_plans_request_and_an_alternatives_request_give_their_plans(fields):
    try:
        answer = resolve(**fields)
    except InputError:
        assume(False)
    if answer.plan:
        assert resolve(**vars(answer.plan.request)).plan == answer.plan
    else:
        assert any(finding.severity != "note" for finding in answer.findings)
    for alternative in answer.alternatives:
        for start in (fields, vars(answer.request)):
            changed = resolve(**start | alternative.request)
            assert (changed.status, changed.plan) == ("ok", alternative.plan)
