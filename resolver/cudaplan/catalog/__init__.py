"""The facts: tables, and the model objects that are made from them."""

from cudaplan.catalog.catalog import SHIPPED, Catalog, shipped

__all__ = ["SHIPPED", "Catalog", "shipped"]
