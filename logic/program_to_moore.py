from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.logic.program import Program


def program_to_moore(program: Program, budget: Budget) -> Moore:
    raise NotImplementedError
