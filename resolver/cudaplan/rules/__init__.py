"""The rule engine: the only code that knows what is compatible with what."""

from cudaplan.rules.archlist import best_arch_list
from cudaplan.rules.binary import reach
from cudaplan.rules.engine import check, judge, judge_package, judge_software, may_start, misfits, with_driver
from cudaplan.rules.judgement import BEST_FIRST, Judgement

__all__ = [
    "BEST_FIRST",
    "Judgement",
    "best_arch_list",
    "check",
    "judge",
    "judge_package",
    "judge_software",
    "may_start",
    "misfits",
    "reach",
    "with_driver",
]
