"""The rule engine: the only code that knows what is compatible with what."""

from cudaplan.rules.archlist import best_arch_list
from cudaplan.rules.binary import reach
from cudaplan.rules.engine import Judgement, check, judge, judge_software, may_start, with_build, with_driver

__all__ = [
    "Judgement",
    "best_arch_list",
    "check",
    "judge",
    "judge_software",
    "may_start",
    "reach",
    "with_build",
    "with_driver",
]
