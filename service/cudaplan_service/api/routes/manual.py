"""The manual as web pages, at the addresses that findings give in `help`."""

import re
from functools import cache
from itertools import pairwise

from flask import Response
from flask_openapi.blueprint import APIBlueprint
from werkzeug.exceptions import NotFound

from cudaplan_service.manual import page_text

blueprint = APIBlueprint("manual", __name__, doc_ui=False)

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>cudaplan: {name}</title>
<link rel="icon" href="../web/icon.svg">
<link rel="stylesheet" href="../web/page.css">
<main class="manual">
<p><a href="../">cudaplan</a></p>
{body}</main>
</html>
"""
_POLICY = "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'"


@blueprint.route("/docs/<name>.md")
def page(name: str) -> Response:
    if (text := page_text(name)) is None:
        raise NotFound("The manual has no such page.")
    html = _PAGE.format(name=name, body=_as_html(text))
    return Response(html, mimetype="text/html", headers={"Content-Security-Policy": _POLICY})


@cache
def _as_html(text: str) -> str:
    """Headings get the anchors that GitHub gives them, which the manual's links use."""
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(text)
    for token, content in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w -]", "", content.content).lower().replace(" ", "-"))
    return str(markdown.renderer.render(tokens, markdown.options, {}))
