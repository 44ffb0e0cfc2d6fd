"""A finding's explanation can be read from the server and from the command."""

from urllib.parse import urldefrag, urljoin

from bs4 import BeautifulSoup

from cudaplan_service.manual import explanations


def test_a_findings_help_leads_to_its_explanation(api, run):
    finding = api.get("/v1/resolve?gpu=K80&driver=535").json["findings"][0]
    address, anchor = urldefrag(urljoin("/", finding["help"]))
    heading = BeautifulSoup(api.get(address).text, "html.parser").find(id=anchor)
    start = heading.find_next("p").text[:20]
    assert heading.text == finding["code"]
    for given in (finding["code"], finding["help"], f"[{finding['code']}]:"):
        assert start in run("explain", given).stdout
    assert f"cudaplan explain {finding['code']}" in run("K80, driver 535").stdout


def test_every_code_is_listed_and_every_link_beside_them_is_served(api, run):
    assert run("explain").stdout.split() == list(explanations())
    assert all(text and "\n#" not in text for text in explanations().values())
    page = BeautifulSoup(api.get("/docs/findings.md").text, "html.parser")
    assert [code for code in explanations() if not page.find(id=code)] == []
    links = {urldefrag(urljoin("/docs/findings.md", each["href"])).url for each in page.select("[href]")}
    assert [link for link in links if link.startswith("/") and api.get(link).status_code != 200] == []


def test_what_is_not_there_is_named(api, run):
    assert api.get("/docs/nothing.md").status_code == 404
    result = run("explain", "driver_to_old")
    assert (result.exit_code, "driver_too_old" in result.stderr) == (2, True)
