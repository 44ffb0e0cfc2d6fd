"""Readers of inventories: tables, workbooks, JSON, YAML, Slurm's and Kubernetes' output."""

from cudaplan.fleet.inventory.formats import is_workbook, read_inventory

__all__ = ["is_workbook", "read_inventory"]
