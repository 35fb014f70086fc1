"""The automaton of a past formula over few letters. A state is the value of each temporal operator's operand.

Each connective is evaluated for thousands of states at once, as one operation on long integers, so this suits
formulas that are large and have few states.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from starfree.automata.moore import Moore, check_size, explore
from starfree.base.arrays import Array
from starfree.base.budget import Budget
from starfree.logic.ltl import FALSE, LEFTWARDS, TRUE, Formula, subformulas


def past_to_moore(core: Formula, leaves: Mapping[Formula, int], letters: int, budget: Budget) -> Moore:
    """`leaves` gives, as bits, the letters on which each atom of a core formula is true. The result is not minimal."""
    leaves = {**leaves, TRUE: (1 << letters) - 1, FALSE: 0}
    parts = subformulas(core, leaves)
    kept = list(dict.fromkeys([core, *(f.args[0] if f.op == "Y" else f for f in parts if f.op in LEFTWARDS)]))

    def step(states: Array) -> Array:
        """Bit `letter * stride + k` of a value is for that letter after state k."""
        check_size(0, 4 * len(states) * letters * len(kept))
        rows = np.packbits(np.unpackbits(states, axis=1, count=len(kept)).T, axis=1)
        size = rows.shape[1]
        before = {f: int.from_bytes(row.tobytes() * letters) for f, row in zip(kept, rows, strict=True)}
        blocks = (bytes(size), b"\xff" * size)
        now = {f: int.from_bytes(b"".join(blocks[on >> a & 1] for a in range(letters))) for f, on in leaves.items()}
        for part in parts:
            f, g = now[part.args[0]], now[part.args[-1]]
            match part.op:
                case "!":
                    now[part] = f ^ now[TRUE]
                case "&":
                    now[part] = f & g
                case "|":
                    now[part] = f | g
                case "<->":
                    now[part] = f ^ g ^ now[TRUE]
                case "Y":
                    now[part] = before[part.args[0]]
                case _:
                    now[part] = g | (before[part] if part.op == "O" else f & before[part])
        after = np.frombuffer(b"".join(now[f].to_bytes(size * letters) for f in kept), np.uint8)
        bits = np.unpackbits(after.reshape(len(kept), letters, size), axis=2, count=len(states))
        return np.packbits(np.ascontiguousarray(bits.T), axis=2)

    states, delta = explore(np.zeros((len(kept) + 7) // 8, np.uint8), step, budget)
    return Moore(("",) * letters, delta, (states[:, 0] >> 7).astype(np.int64))
