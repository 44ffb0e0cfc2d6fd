"""Diagnose: read a stack out of pastes and files, check it, and say which fault explains the errors.

`readers` turn each `document` into `clues`; `assembly` makes a stack of them; the rules judge it; `cause` selects
among their findings by the error lines, trying `guesses` where the text is thin; `remedy` writes the fix,
`replan` a plan, and `report` the answer. The text is only ever searched.
"""

from cudaplan.diagnosis.pipeline import diagnose, diagnose_facts
from cudaplan.diagnosis.result import Diagnosis, Document

__all__ = ["Diagnosis", "Document", "diagnose", "diagnose_facts"]
