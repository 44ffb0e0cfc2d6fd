"""Plan a fleet: the fewest environments that serve every node of an inventory."""

from cudaplan.fleet.planning import FLEET_FIELDS, plan_fleet

__all__ = ["FLEET_FIELDS", "plan_fleet"]
