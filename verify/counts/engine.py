from starfree.base.budget import Budget
from starfree.verify.claim import Evidence


def run(evidence: Evidence, budget: Budget) -> None:
    return
