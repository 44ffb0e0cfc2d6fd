"""A proof is shown for a request only as far as it covers it."""

from cudaplan_service.verify.report import CoveredPackage
from tests.jobs.rig import ASKED, offer


def shown(service, **fields):
    answer = service.call("POST", "/v1/resolve?include=verifications", ASKED | fields)[1]
    return answer["plan"]["id"], [(proof["verdict"], proof["not_run"]) for proof in answer["verifications"]]


def test_a_pass_covers_only_the_ways_that_it_tried(service):
    """This release has one plan, with torch.compile or without."""
    service.submit(torch="2.14.1")
    service.finish(service.claim(offer("8.6", driver="580.65.06")))
    plan, proofs = shown(service, torch="2.14.1")
    assert proofs == [("verified", [])]
    assert shown(service, torch="2.14.1", needs=["compile"]) == (plan, [])
    service.submit(torch="2.14.1", needs=["compile"])
    service.finish(service.claim(offer("8.6", driver="580.65.06")), verdict="failed", ways=())
    assert shown(service, torch="2.14.1") == (plan, proofs)
    assert shown(service, torch="2.14.1", needs=["compile"]) == (
        plan,
        [("failed", ["eager", "jit", "compile"])],
    )


def test_a_proof_names_the_packages_that_it_did_not_run(service):
    packages = ["torchvision", "torchaudio"]
    id = service.submit(packages=packages)
    covered = tuple(
        CoveredPackage(name=name, version="1", imported=True, ran=name == "torchvision") for name in packages
    )
    service.finish(service.claim(), packages=covered)
    assert shown(service, packages=packages)[1] == [("verified", ["torchaudio"])]
    (proof,) = service.call("GET", "/v1/verifications")[1]["verifications"]
    assert (proof["ways"], proof["packages"], proof["not_run"]) == (
        ["eager", "jit"],
        service.show(id)["packages"],
        None,
    )
    assert [(package["name"], package["ran"]) for package in proof["packages"]] == [
        ("torchvision", True),
        ("torchaudio", False),
    ]
