"""The database's history. Append only: a released step never changes. Times are seconds since the epoch."""

from herma.resources.migrations import (
    step1_core,
    step2_skills,
    step3_jobs,
    step4_agents,
    step5_chats,
    step6_reach,
    step7_marks,
    step8_origins,
    step9_spoiled,
)

_STEPS = (
    step1_core,
    step2_skills,
    step3_jobs,
    step4_agents,
    step5_chats,
    step6_reach,
    step7_marks,
    step8_origins,
    step9_spoiled,
)
MIGRATIONS = [step.SQL for step in _STEPS]
