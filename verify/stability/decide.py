"""Decide whether a model, as it is deployed, gives every word the label that the original gives it alone."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import replace

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.extract.deploy.deployed import Deployed, Deployment
from starfree.extract.model import Model
from starfree.extract.run.session import as_executed
from starfree.logic.language import Language
from starfree.verify.claim import Claim
from starfree.verify.conclude import among, conclude, notes_on
from starfree.verify.decide import decide
from starfree.verify.engines.search.words import Words
from starfree.verify.finite.labellers import ModelLabeller
from starfree.verify.finite.listing import BOUND, Entry, list_words, listing_of, texts_of
from starfree.verify.finite.question import Question, differences
from starfree.verify.finite.tolerance import Tolerance
from starfree.verify.premises import Premises, finite_or_none
from starfree.verify.stability.fault import explain
from starfree.verify.stability.graph import GraphProof
from starfree.verify.stability.labeller import DeployedLabeller
from starfree.verify.stability.listed import REMARK_SECONDS, decide_listed
from starfree.verify.verdict import Verdict, lengths_of

WORTH_LISTING = 100_000  # words. With more, the engines are quicker than a list
SHORT_WORDS = 5000  # that are run in batches, if a claim is about too many to list
HUNT_SECONDS = 10.0  # for a label that only rounding could change
SAVED = "onnxruntime runs the graph that it saves after optimising, which may be another on another CPU"
REAL = "Give --arithmetic real to claim that much, or bound the claim with --max-length or --on."


def decide_deployed(
    claim: Claim, copy: Model, deployment: Deployment, tolerance: Tolerance, listed: bool, budget: Budget
) -> Verdict:
    """`claim` says that a model equals `copy`, which may be that model. Here `copy` is run as it is deployed.

    If `listed`, each word must be run.
    """
    original, deployed = claim.operands[0], Deployed(copy, deployment)
    assert isinstance(original, Model)
    claim = replace(claim, operands=(original, deployed))
    text = f"{original.name} and {deployed.name} give every word the same label"
    negation = f"{original.name} and {deployed.name} differ"
    if copy is original:
        text, negation = (
            f"{copy.name} {verb} when it runs {deployment}" for verb in ("keeps every label", "changes a label")
        )
    question = Question(text + among(claim), negation + among(claim), differences, tolerance)
    try:
        verdict = _decide(claim, original, deployed, question, listed, budget)
    except Undecided as obstacle:
        verdict = Verdict.undecided(question.claim, obstacle)
    notes = tuple(note for note in verdict.notes if "is never padded" not in note)  # here it is
    return replace(verdict, notes=notes, arithmetic=claim.arithmetic)


def _decide(
    claim: Claim, original: Model, deployed: Deployed, question: Question, listed: bool, budget: Budget
) -> Verdict:
    if claim.arithmetic == "real":
        return _by_the_graph(claim, original, deployed, question, budget)
    labeller = ModelLabeller(original)
    if texts_of(claim):
        return decide_listed(question, listing_of(claim, budget), labeller, deployed, budget)
    if listed or deployed.deployment.in_order or _reach(claim, WORTH_LISTING, budget) == math.inf:
        verdict = decide_listed(question, listing_of(claim, budget), labeller, deployed, budget)
        return replace(verdict, lengths=lengths_of(claim.longest)) if verdict.holds else verdict

    proved = False
    if deployed.model is original and not deployed.deployment.optimised:
        with suppress(Undecided):
            proved = _by_the_graph(claim, original, deployed, question, budget.within(REMARK_SECONDS)).holds
    if deployed.deployment.batch == 1 and not original.runner.is_tagger:
        verdict = _by_the_engines(
            claim, labeller, deployed, question, budget.within(HUNT_SECONDS) if proved else budget
        )
    else:
        reach = max(claim.shortest, _reach(claim, SHORT_WORDS, budget))
        listing = list_words(original, claim.on, claim.shortest, reach, budget)
        verdict = replace(decide_listed(question, listing, labeller, deployed, budget), words=None)
        if verdict.holds:
            reasons = f"there are too many words of over {reach:,} letters to run them all in batches", BOUND
            verdict = replace(verdict, verdict="unknown", lengths=int(reach), extent="", reasons=reasons, vacuous=False)
        verdict = replace(verdict, differing=None)
    if proved and verdict.verdict == "unknown":
        cause = "in exact arithmetic the graph changes no score, but there are too many words to rule out rounding"
        return replace(verdict, reasons=(cause, REAL))
    return verdict


def _words(claim: Claim, budget: Budget) -> Words:
    return Words(claim.alphabet.size, claim.on.automaton_up_to(claim.longest, budget) if claim.on else None)


def _reach(claim: Claim, most: int, budget: Budget) -> float:
    """Return the greatest length up to which the claim has at most so many words, or infinity if it has no more."""
    words, count = _words(claim, budget), 0.0
    for length in itertools.count(claim.shortest):
        budget.check()
        if length > claim.longest or words.end_before(length):
            break
        if (count := count + words.count(length)) > most or length > limits.SEARCH_LENGTH // 16:
            return length - 1
    return math.inf


def _by_the_graph(claim: Claim, original: Model, deployed: Deployed, question: Question, budget: Budget) -> Verdict:
    """Prove the claim in exact arithmetic, with no word run. Raises `Undecided` if the graph does not show it."""
    if deployed.model is not original or deployed.deployment.optimised:
        cause = "only the padding and batching of one model can be proved in exact arithmetic"
        raise InputError(cause, "Leave out --arithmetic real.")
    if original.random_nodes:
        raise Undecided(
            f"the {original.random_nodes[0]} makes the output random", "Export the model in evaluation mode."
        )
    labeller, frame, longest = ModelLabeller(original), original.runner.frame, claim.longest
    if texts_of(claim):
        letters = {len(labeller.letters(entry)) for entry in listing_of(claim, budget).entries}
    else:
        words = _words(claim, budget)
        if longest == math.inf and not words.end_before(len(words.delta)):
            raise Undecided("the graph is proved for one length at a time", "Bound the claim with --max-length.")
        last = int(min(longest, len(words.delta) if words.end_before(len(words.delta)) else longest))
        if last > limits.SEARCH_LENGTH:
            raise Undecided(f"words of {last:,} letters are too long to trace", "Bound the claim with --max-length.")
        letters = {length for length in range(last + 1) if words.count(length)}
    lengths = [length + frame for length in letters if claim.shortest <= length <= longest]
    proof = GraphProof(deployed, lengths, budget)
    if fault := proof.rows or proof.padding:
        raise Undecided(fault.why, "Leave out --arithmetic real, to run the words.")
    shown, assumptions = proof.shown()
    verdict = Verdict("holds", question.claim, lengths_of(longest), "graph", operands=(original.name, deployed.name))
    verdict = replace(verdict, negation=question.negation, notes=notes_on(*claim.languages), vacuous=not lengths)
    findings = (("graph", shown),) * bool(shown)
    return replace(verdict.resting_on(Premises(margins=None, assumptions=assumptions)), findings=findings)


def _by_the_engines(
    claim: Claim, original: ModelLabeller, deployed: Deployed, question: Question, budget: Budget
) -> Verdict:
    """Decide a claim about too many words to list, each of which runs alone."""
    operand: Language = deployed
    model = deployed.model
    if deployed.deployment == Deployment(optimised=True) and model.runner.contents.weights <= limits.LIFTED_WEIGHTS:
        with suppress(InputError):  # the optimised graph may be lifted, and so proved for every length
            graph = as_executed(model.proto, optimised=True)
            operand = Model(graph, model.description, deployed.name)
    evidence = decide(
        replace(claim, operands=(original.model, operand), max_length=finite_or_none(claim.longest)), budget
    )
    verdict = replace(conclude(evidence), claim=question.claim, negation=question.negation)
    if (word := evidence.counterexample) is None:
        return replace(verdict, assumptions=(*verdict.assumptions, *[SAVED] * (operand is not deployed)))
    if deployed.label(word) != evidence.labels[1]:
        raise Undecided("the graph that onnxruntime saves after optimising does not label as the one that it runs")
    copy, entry = DeployedLabeller(deployed), Entry(claim.alphabet.show(word), word)
    copy.place([entry])
    return explain(verdict, original, copy, entry, budget)
