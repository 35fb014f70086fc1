"""The two ways in which a check ends without confirming a proof."""

from starfree.base.errors import Undecided


class Rejected(Exception):
    """The certificate proves nothing, for the reason given."""


class NoRule(Undecided):
    """The small checker has no rule for a file, a formula or a node. That says nothing about the claim."""


def require(condition: object, cause: str = "it has a form for which there is no rule") -> None:
    """State a condition of a rule."""
    if not condition:
        raise NoRule(cause)
