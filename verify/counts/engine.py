"""The SMT engine's entry point. It imports z3 only if some operand counts."""

from __future__ import annotations

from starfree.base.budget import Budget
from starfree.verify.claim import Evidence
from starfree.verify.search.queries import is_model


def run(evidence: Evidence, budget: Budget) -> None:
    languages = evidence.claim.languages
    counting = {k: each for k, each in enumerate(languages) if is_model(each) and each.network(budget).counts}
    if not counting:
        return
    from starfree.extract.tables.counting import CountModel
    from starfree.verify.counts.solver import CountSolver

    models = {k: CountModel(model.network(budget), model.runner) for k, model in counting.items()}
    CountSolver(evidence, models, budget).run()
