"""GTA-Workflow's scores: a judge marks each leaf of a checkpoint tree from 0 to 10."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from misstep.benchmarks.gta.catalogue import CATEGORY
from misstep.benchmarks.gta.data import Checkpoint, Tree
from misstep.benchmarks.gta.deliverables import Exhibits, delivered
from misstep.core.rubric import Node, leaves, tree_score
from misstep.core.values import decode, shorten
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.judge import consult, judge_request, read_verdict
from misstep.suites.published.grades import add_share, at_the_end, failure_of

PASS_MARK = 7  # a score must be strictly above it

_QUESTION = (
    "An assistant was given a request, and left a closing message and some files. Score how well "
    "they meet the one requirement given, from 0 (not at all) to 10 (fully). Other parts of the "
    "request do not count. Go by what the files hold, not by what the message claims: if the "
    "requirement calls for a file that is not there, the score is low."
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class _Verdict(Struct):
    score: float  # first, because the first number stands in a reply that is not bare JSON
    analysis: str = ""


class Mark(NamedTuple):
    score: float
    analysis: str
    stated: float | None  # the score in a well-formed verdict, if the reply has one


class Rubric(NamedTuple):
    """A task's `data`."""

    request: str
    root: Node
    tools: tuple[str, ...] = ()  # those that the task is said to involve


def as_tree(tree: Tree) -> Node:
    top = Checkpoint("root", sub_tasks=tree) if isinstance(tree, list) else tree
    children = tuple(map(as_tree, top.sub_tasks or ()))
    return Node(str(top.id), top.weight, children, top.requirements)


def _clamped(score: float) -> float:
    return 0.0 if math.isnan(score) else min(10.0, max(0.0, score))


def read_score(reply: str) -> float:
    """Upstream's reading: the JSON's score, or else the first number, whatever it stands for."""
    try:
        return _clamped(float(decode(reply).get("score", 0)))
    except (ValueError, TypeError, AttributeError, OverflowError):
        number = _NUMBER.search(reply)
        return _clamped(float(number[0])) if number else 0.0


def root_score(root: Node, scores: Sequence[float]) -> float:
    """From the leaves' scores, in order."""
    by_leaf = dict(zip(map(id, leaves(root)), scores, strict=True))
    # Rounded, so that floating point cannot lift exactly 7 over the mark.
    return round(tree_score(root, lambda leaf: _clamped(by_leaf[id(leaf)])), 12)


async def _mark(leaf: Node, exhibits: Exhibits, evidence: Evidence) -> Mark:
    last = next((said.text for said in reversed(evidence.said) if said.text.strip()), "")
    material = {
        "request": evidence.task.data.request,
        "closing message": last,
        **(exhibits.texts or {"files": "No file was delivered."}),
        "requirement": leaf.leaf,
    }

    def read(reply: str) -> Mark | None:
        if not reply.strip():
            return None
        verdict = read_verdict(reply, _Verdict, quoted="\n".join(material.values()))
        if verdict is None:
            return Mark(read_score(reply), reply, None)
        return Mark(read_score(reply), verdict.analysis, _clamped(verdict.score))

    request = judge_request(_QUESTION, material, _Verdict, exhibits.shown)
    return await consult(evidence.models, request, read)


async def judge(evidence: Evidence, office: bool) -> Grade:
    rubric: Rubric = evidence.task.data
    episode, judged = evidence.episode, list(leaves(rubric.root))
    exhibits = Exhibits(delivered(episode.events), office)
    marks = [await _mark(leaf, exhibits, evidence) for leaf in judged]
    score = root_score(rubric.root, [mark.score for mark in marks])
    nodes = [
        {"id": leaf.name, "score": mark.score, "analysis": mark.analysis}
        for leaf, mark in zip(judged, marks, strict=True)
    ]
    results = {"score": score, "nodes": nodes, "unseen": exhibits.unseen}
    episode.details["gta"] = episode.details.get("gta", {}) | results
    failure = None if score > PASS_MARK else _shortfall(score, judged, marks, evidence)
    grade = Grade({"checkpoints": failure})
    _add_metrics(grade, rubric, score, marks)
    grade.metrics["gta.files_unseen"] = float(bool(exhibits.unseen))
    return grade


def _add_metrics(grade: Grade, rubric: Rubric, score: float, marks: list[Mark]) -> None:
    passed = float(score > PASS_MARK)
    stated = root_score(rubric.root, [mark.stated or 0.0 for mark in marks])
    grade.metrics = {
        "gta.root_score": score,
        "gta.root_sr": passed,
        "strict_success": float(passed and stated > PASS_MARK),
    }
    add_share(grade, "gta.leaf_sr", sum(mark.score > PASS_MARK for mark in marks), len(marks))
    add_share(grade, "gta.loose_verdicts", sum(m.stated != m.score for m in marks), len(marks))
    grade.metrics |= {f"gta.{CATEGORY[t]}_sr": passed for t in rubric.tools if t in CATEGORY}


def _shortfall(score: float, judged: list[Node], marks: list[Mark], evidence: Evidence) -> Failure:
    leaf, mark = min(zip(judged, marks, strict=True), key=lambda pair: pair[1].score)
    reason = (
        f"the root score is {score:.3g}, and must be above {PASS_MARK}; the lowest checkpoint, "
        f"{leaf.name} ({shorten(leaf.leaf)}), got {mark.score:g}: {shorten(mark.analysis, 200)}"
    )
    return failure_of(at_the_end(evidence, "answer", "unmet_checkpoint", reason))
