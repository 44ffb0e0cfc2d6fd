"""Readers of inventories: tables, JSON, Slurm's and Kubernetes' output."""

from cudaplan.fleet.inventory.formats import read_inventory

__all__ = ["read_inventory"]
