"""What a language's classes say about circuits and transformers."""

from __future__ import annotations

from collections.abc import Mapping


def circuit_class(classes: Mapping[str, bool | None]) -> str | None:
    """By Barrington, Compton, Straubing and Thérien (1992)."""
    if classes["fo-mod-predicates"]:
        return "AC0"
    if classes["fo-mod-quantifiers"] is None:
        return None
    return "ACC0" if classes["fo-mod-quantifiers"] else "NC1-complete"


def consequences(classes: Mapping[str, bool | None], ordered_before_last: bool | None) -> tuple[str, ...]:
    """One sentence for each kind of model. A class that was left open gives none."""
    leftmost = "Past-looking attention with leftmost ties, and idealised fixed-precision softmax,"
    sentences = [
        {
            True: "Unique hard attention can express it with no position encoding, given rightmost ties.",
            False: "No unique-hard-attention transformer without a position encoding can express it.",
        }.get(classes["star-free"]),
        {
            True: None if classes["star-free"] else "Unique hard attention can express it with periodic positions.",
            False: "It is outside AC0, so no position encoding lets unique hard attention express it.",
        }.get(classes["fo-mod-predicates"]),
        {
            (True, True): f"{leftmost} can express it.",
            (False, True): f"{leftmost} can express it when read at the last letter, but not at an end token.",
            (False, False): f"{leftmost} cannot express it without a position encoding.",
        }.get((classes["partially-ordered"], ordered_before_last)),
        {
            True: "It is in C-RASP, so softmax transformers are expected to generalise in length on it.",
            False: "It is not in C-RASP, so softmax transformers are not expected to generalise in length on it.",
        }.get(classes["c-rasp"]),
        {
            "AC0": "It is in AC0: circuits of constant depth recognise it.",
            "ACC0": "It is in ACC0: circuits of constant depth recognise it, with gates that count modulo a number.",
            "NC1-complete": "It is NC1-complete: no log-precision transformer expresses it unless TC0 = NC1.",
        }.get(circuit_class(classes)),
    ]
    return tuple(sentence for sentence in sentences if sentence)
