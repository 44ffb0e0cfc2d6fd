"""Site data: a folder of tables whose rows extend or override the shipped ones."""

import os

from cudaplan.catalog import Catalog
from cudaplan.catalog.catalog import table_name
from cudaplan.catalog.lint import lint
from cudaplan.errors import DataError, nearest, shown

_MOST_SHOWN = 10


def load_site(folder: str | os.PathLike[str]) -> Catalog:
    """The shipped facts with those in `folder`. Every row is checked now, so none fails a later request."""
    folder = os.fspath(folder)
    try:
        catalog = Catalog([folder])
    except OSError as error:
        place = shown(error.filename or folder, 300)
        raise DataError(
            f"cannot read the site data at {place}: {error.strerror}", field="site_data"
        ) from None
    tables = Catalog.tables()
    for path in catalog.site_files:
        if table_name(path) not in tables:
            similar = ", ".join(f"{name}.csv" for name in nearest(table_name(path), tables, 3))
            raise DataError(f"{path}: no table has this name; the nearest are {similar}", field="site_data")
    problems = list(lint(catalog, only=catalog.site_files.__contains__))
    if len(problems) > _MOST_SHOWN:
        problems[_MOST_SHOWN:] = [f"and {len(problems) - _MOST_SHOWN} more"]
    if problems:
        raise DataError("\n".join(problems), field="site_data")
    return catalog
