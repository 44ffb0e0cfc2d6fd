"""What only the web page asks for. These routes ship with it, and are no part of the API."""

import re
from collections.abc import Iterator
from functools import lru_cache

from flask import Response
from flask_openapi.blueprint import APIBlueprint
from pydantic import Field

from cudaplan.catalog import Catalog
from cudaplan.request.names import find_gpu, match_gpu
from cudaplan.request.query import MAX_QUERY_LENGTH
from cudaplan.request.spelling import Speller
from cudaplan.resolution.lookup import list_gpus
from cudaplan.resolution.package_lookup import list_packages
from cudaplan_service.api.context import json_response, settings
from cudaplan_service.api.models import as_request, request_query

blueprint = APIBlueprint("page_support", __name__, url_prefix="/page", doc_ui=False)

SpellingQuery = request_query("SpellingQuery", like=(str, Field("", max_length=MAX_QUERY_LENGTH)))

_KEYWORDS = {
    "Windows": "system",
    "torch.compile": "must work too",
    "extensions": "must build too",
    "conda": "installer",
    "aarch64": "processor",
    "torchvision": "package",
    "torchaudio": "package",
}


@blueprint.get("/request")
def spelling(query: SpellingQuery) -> Response:  # type: ignore[valid-type]
    resolver = settings().resolver
    speller = Speller(resolver.catalog, resolver.sources)
    return json_response(speller.spell(as_request(query), vars(query)["like"]))


@blueprint.get("/words")
def words() -> Response:
    return json_response({"words": _words(settings().catalog())})


@lru_cache(maxsize=2)
def _words(catalog: Catalog) -> list[dict[str, str]]:
    """What completion offers, the newest GPUs first: `text` goes into the box, and `names` are searched."""
    packages = [
        {"text": one.name, "names": " ".join((one.name, *one.spellings)), "about": "package"}
        for one in list_packages(catalog).packages
    ]
    return [
        *packages,
        *({"text": word, "names": word, "about": why} for word, why in _KEYWORDS.items()),
        *_gpu_words(catalog),
    ]


def _gpu_words(catalog: Catalog) -> Iterator[dict[str, str]]:
    """Each product that free text can name, and each model, such as A100, that stands for several."""
    speller, products = Speller(catalog), list_gpus("", catalog).gpus[::-1]
    models = (model for gpu in products for model in re.findall(r"\b[A-Z]{1,2}[0-9]{1,3}\b", gpu.name))
    named = filter(None, (match_gpu(model.lower(), catalog) for model in dict.fromkeys(models)))
    for name in dict.fromkeys([gpu.name for gpu in named] + [gpu.name for gpu in products]):
        if text := speller.short_name(name):
            facts = catalog.architecture[find_gpu(name, catalog).capability]
            yield {"text": text, "names": name, "about": f"{facts.architecture} {facts.capability}"}
