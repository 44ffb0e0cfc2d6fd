"""Resolve: choose an environment that the rules pass, plan it and explain it."""

from cudaplan.resolution.resolver import Resolver

__all__ = ["Resolver"]
