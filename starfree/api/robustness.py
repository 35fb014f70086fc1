"""Robustness of a model's labels to changes of its weights."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import Unpack

from starfree.api.models import model_destination
from starfree.api.verification import Verification, VerifyOptions
from starfree.base.errors import InputError, Undecided
from starfree.base.files import write_atomically
from starfree.sources import Operand
from starfree.verify.conclude import notes_on
from starfree.verify.verdict import Verdict


def verify_robust(
    model: Operand,
    epsilon: float | None = None,
    *,
    perturbed: str | os.PathLike[str] | None = None,
    **options: Unpack[VerifyOptions],
) -> Verdict:
    """Does every change of at most `epsilon` to each weight leave every label as it is?

    Without `epsilon`, the verdict is on the largest that can be proved. A model that refutes the claim is written
    to the file `perturbed`.
    """
    from starfree.extract.edit.graph import Graph, plain
    from starfree.extract.model import described
    from starfree.extract.run.session import RuntimeFault
    from starfree.verify.robustness.robust import Prover, robustness_verdict

    _check(epsilon, options)
    (job := Verification(options)).refuse_counting("changed weights")
    (subject,), domain = job.request.models(model, others=job.domain)
    path = model_destination(perturbed, job.request) if perturbed else None
    claim, budget = job.claim("equiv", [subject, subject, *domain]), job.request.budget
    job.check_outputs(path)
    try:
        graph = Graph(plain(subject.proto), subject.runner)
    except RuntimeFault as fault:
        raise Undecided(f"the weights of {subject.name} cannot be told from its other tensors: {fault}") from None
    if not graph.weights and graph.looped_weights:
        raise Undecided(f"the weights of {subject.name} are all used inside a loop, where changes cannot be followed")
    if not graph.weights:
        raise InputError(f"{subject.name} stores no weights as real numbers", "Give the model before quantisation.")
    if subject.random_nodes:
        raise Undecided(f"the {subject.random_nodes[0]} makes the output of {subject.name} random")

    prover = Prover(subject, graph, claim := replace(claim, operands=(subject,)))
    found = prover.largest(budget) if epsilon is None else prover.settle(epsilon, budget)
    verdict = robustness_verdict(claim, found, searched=epsilon is None)
    notes = list(notes_on(*claim.languages))
    if found.broken and path:
        write_atomically(path, described(found.broken[0].proto, subject.description), job.request.files)
    if found.broken:
        notes.append(f"wrote {path}" if path else "give -o FILE to keep the perturbed model")
    count = sum(x.size for x in graph.weights.values())
    details = {
        "epsilon": found.epsilon,
        "not_proved": found.not_proved,
        "weights": list(graph.weights),
        "perturbed": str(path) if found.broken and path else None,
    }
    findings = (*verdict.findings, ("weights", f"{count:,} numbers in {len(graph.weights)} tensors"))
    return job.finish(replace(verdict, notes=tuple(notes), findings=findings, details=details), [subject])


def _check(epsilon: float | None, options: VerifyOptions) -> None:
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise InputError(f"epsilon is {epsilon}", "Give a positive number, such as 1e-6.")
    for key, plain in (("engine", "auto"), ("arithmetic", "float"), ("certificate", None), ("aiger", None)):
        if options.get(key, plain) != plain:
            raise InputError(f"--{key} does not apply to robustness, which is proved by bounds", "Leave it out.")
