"""GTA's scores.

Atomic scores an answer by its aliases or its meaning, and an image by the calls that made it. In
Workflow, a judge scores each leaf of a checkpoint tree from 0 to 10.
"""

import json
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from misstep.benchmarks.grades import add_pooled_metric, failure_of, misstep_at_end
from misstep.benchmarks.gta import GtaOptions
from misstep.benchmarks.gta.data import (
    CATEGORY,
    IMAGE_MAKERS,
    AnswerAliases,
    CheckpointTree,
    GtaCall,
    GtaCheckpoint,
)
from misstep.benchmarks.gta.deliverables import Deliverables, calls_with_lost_files, delivered_files
from misstep.core.records import Call, Misstep
from misstep.core.settings import Settings
from misstep.core.values import decode, shorten
from misstep.grading.context import (
    CheckContext,
    Failure,
    Grade,
    RubricNode,
    rubric_leaves,
    tree_score,
)
from misstep.grading.judge import judge_request, read_verdict, send_to_judge
from misstep.text.tokens import mentions

if TYPE_CHECKING:
    from misstep.retrieval.embeddings import Embedder


MIN_SIMILARITY = 0.7  # upstream sets no mark for a similarity, but an outcome needs one

PASS_THRESHOLD = 7  # a score must be strictly above it

_COORDINATE = re.compile(r"-?\d+(?:\.\d+)?")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")

_QUESTION = (
    "An assistant was given a request, and left a closing message and some files. Score how well "
    "they meet the one requirement given, from 0 (not at all) to 10 (fully). Other parts of the "
    "request do not count. Go by what the files hold, not by what the message claims: if the "
    "requirement calls for a file that is not there, the score is low."
)


class TextSimilarity:
    """The cosine between two texts' embeddings, floored at 0. The model loads on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def model(self) -> "Embedder":
        from misstep.retrieval import load_embedder

        return load_embedder(GtaOptions.of(self._settings.options).similarity, self._settings)

    async def between(self, one: str, other: str) -> float:
        if one == other:
            return 1.0
        from misstep.retrieval.embeddings import cosine, unit_vectors

        first, second = await unit_vectors(self.model, [one, other])
        return min(1.0, max(0.0, cosine(first, second)))


class WorkflowRubric(NamedTuple):
    """A task's request and checkpoint tree. It is the task's `data`."""

    request: str
    root: RubricNode
    tools: tuple[str, ...] = ()  # those that the task is said to involve


class LeafScore(NamedTuple):
    """The judge's score for one leaf, as upstream reads it from the reply."""

    score: float
    analysis: str
    stated: float | None  # the score in a well-formed verdict, if the reply has one


class _LeafVerdict(Struct):
    score: float  # first, because the first number stands in a reply that is not bare JSON
    analysis: str = ""


async def answer_score(
    text: str, answer: AnswerAliases | list[str], similarity: TextSimilarity
) -> float:
    """Return 1 or 0 for an exact answer, and the best similarity for an open one."""
    if isinstance(answer, AnswerAliases):
        return float(matches_aliases(text, answer))
    return max([0.0] + [await similarity.between(text, reference) for reference in answer])


def matches_aliases(text: str, aliases: AnswerAliases) -> bool:
    """Return upstream's verdict, which goes by word boundaries, so that `12` is found in "12.5"."""
    if aliases.blacklist and any(_has_any(text, group) for group in aliases.blacklist):
        return False
    return all(_has_any(text, group) for group in aliases.whitelist or ())


def passes_strictly(text: str, answer: AnswerAliases | list[str], score: float) -> bool:
    """Return the strict verdict, by whole words and numbers: `12` is not in "12.5".

    Unlike upstream, it finds `$12` in "is $12".
    """
    if not isinstance(answer, AnswerAliases):
        return score >= MIN_SIMILARITY

    def is_stated(group: list[str]) -> bool:
        return any(mentions(text, alias) for alias in group)

    is_barred = any(map(is_stated, answer.blacklist or ()))
    return bool(text) and not is_barred and all(map(is_stated, answer.whitelist or ()))


async def image_score(
    reference: Sequence[GtaCall], calls: Sequence[Call], similarity: TextSimilarity
) -> float:
    """Score a task whose outcome is an image, by comparing the calls' arguments as text."""
    last = {call.tool: call.args for call in calls if call.error is None}
    drawn = [step for step in reference if step.name in IMAGE_MAKERS]
    if any(step.name not in last for step in drawn):
        return 0.0
    pairs = [(json.dumps(step.arguments or {}), json.dumps(last[step.name])) for step in drawn]
    return math.prod([await similarity.between(*pair) for pair in pairs])


def boxes_overlap(reference: Sequence[GtaCall], calls: Sequence[Call]) -> bool:
    """Return whether each of the reference's boxes has a drawn box with an IoU of 0.5 or more."""
    drawn = [c.args.get("bbox") for c in calls if c.tool == "DrawBox" and c.error is None]
    wanted = [(step.arguments or {}).get("bbox") for step in reference if step.name == "DrawBox"]
    return all(
        any(box == mine or _intersection_over_union(box, mine) >= 0.5 for mine in drawn)
        for box in wanted
    )


async def grade_deliverables(context: CheckContext, office: bool) -> Grade:
    """Have the judge score the agent's files. Office and CSV files count only if `office`."""
    rubric: WorkflowRubric = context.task.data
    episode, judged = context.episode, list(rubric_leaves(rubric.root))
    deliverables = Deliverables(delivered_files(episode.events), office)
    leaf_scores = [await _judge_leaf(leaf, deliverables, context) for leaf in judged]
    score = root_score(rubric.root, [leaf_score.score for leaf_score in leaf_scores])
    nodes = [
        {"id": leaf.name, "score": leaf_score.score, "analysis": leaf_score.analysis}
        for leaf, leaf_score in zip(judged, leaf_scores, strict=True)
    ]
    # An outside agent's files are listed apart from its calls.
    is_listed = "full_tree" in episode.details.get("gta", {})
    lost = {} if is_listed else calls_with_lost_files(episode.events)
    unseen = [*deliverables.unseen, *(f"the file of {call.tool}" for call in lost.values())]
    results = {"score": score, "nodes": nodes, "unseen": unseen}
    episode.details["gta"] = episode.details.get("gta", {}) | results
    failure = (
        None if score > PASS_THRESHOLD else _low_score_failure(score, judged, leaf_scores, context)
    )
    if failure and lost:
        at, call = min(lost.items())
        reason = f"{call.tool} succeeded, but its file never came; {failure.reason}"
        failure = failure_of(Misstep(at, "server", "answer", "lost_file", reason))
    grade = Grade({"checkpoints": failure})
    _add_metrics(grade, rubric, score, leaf_scores)
    grade.metrics["gta.files_unseen"] = float(bool(unseen))
    return grade


def as_tree(tree: CheckpointTree) -> RubricNode:
    """Convert upstream's checkpoints to Misstep's rubric tree."""
    top = GtaCheckpoint("root", sub_tasks=tree) if isinstance(tree, list) else tree
    children = tuple(map(as_tree, top.sub_tasks or ()))
    return RubricNode(str(top.id), top.weight, children, top.requirements)


def read_score(reply: str) -> float:
    """Read a score as upstream does: the JSON's, or else the first number in the reply."""
    try:
        return _clamp(float(decode(reply).get("score", 0)))
    except (ValueError, TypeError, AttributeError, OverflowError):
        number = _NUMBER.search(reply)
        return _clamp(float(number[0])) if number else 0.0


def root_score(root: RubricNode, scores: Sequence[float]) -> float:
    """Return the weighted score of the tree, from its leaves' scores in order."""
    by_leaf = dict(zip(map(id, rubric_leaves(root)), scores, strict=True))
    # Rounded, so that floating point cannot lift exactly 7 over the mark.
    return round(tree_score(root, lambda leaf: _clamp(by_leaf[id(leaf)])), 12)


def _has_any(text: str, aliases: Sequence[str]) -> bool:
    pattern = rf"\b(?:{'|'.join(map(re.escape, aliases))})\b"
    return re.search(pattern, text, re.IGNORECASE) is not None


def _intersection_over_union(one: object, other: object) -> float:
    """Return the IoU of two boxes, each written as left, top, right and bottom."""
    a, b = ([float(n) for n in _COORDINATE.findall(str(box))] for box in (one, other))
    if len(a) != 4 or len(b) != 4:
        return 0.0
    shared = _area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])
    return shared / (_area(a) + _area(b) - shared) if shared else 0.0


def _area(box: Sequence[float]) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def _clamp(score: float) -> float:
    return 0.0 if math.isnan(score) else min(10.0, max(0.0, score))


async def _judge_leaf(
    leaf: RubricNode, deliverables: Deliverables, context: CheckContext
) -> LeafScore:
    last = next((said.text for said in reversed(context.agent_messages) if said.text.strip()), "")
    material = {
        "request": context.task.data.request,
        "closing message": last,
        **(deliverables.texts or {"files": "No file was delivered."}),
        "requirement": leaf.leaf,
    }

    def read(reply: str) -> LeafScore | None:
        if not reply.strip():
            return None
        verdict = read_verdict(reply, _LeafVerdict, quoted="\n".join(material.values()))
        if verdict is None:
            return LeafScore(read_score(reply), reply, None)
        return LeafScore(read_score(reply), verdict.analysis, _clamp(verdict.score))

    request = judge_request(_QUESTION, material, _LeafVerdict, deliverables.attachments)
    return await send_to_judge(context.models, request, read)


def _add_metrics(
    grade: Grade, rubric: WorkflowRubric, score: float, leaf_scores: list[LeafScore]
) -> None:
    passed = float(score > PASS_THRESHOLD)
    stated = root_score(rubric.root, [leaf_score.stated or 0.0 for leaf_score in leaf_scores])
    grade.metrics = {
        "gta.root_score": score,
        "gta.root_sr": passed,
        "strict_success": float(passed and stated > PASS_THRESHOLD),
    }
    add_pooled_metric(
        grade,
        "gta.leaf_sr",
        sum(leaf_score.score > PASS_THRESHOLD for leaf_score in leaf_scores),
        len(leaf_scores),
    )
    add_pooled_metric(
        grade, "gta.loose_verdicts", sum(m.stated != m.score for m in leaf_scores), len(leaf_scores)
    )
    grade.metrics |= {f"gta.{CATEGORY[t]}_sr": passed for t in rubric.tools if t in CATEGORY}


def _low_score_failure(
    score: float, judged: list[RubricNode], leaf_scores: list[LeafScore], context: CheckContext
) -> Failure:
    leaf, leaf_score = min(zip(judged, leaf_scores, strict=True), key=lambda pair: pair[1].score)
    reason = (
        f"the root score is {score:.3g}, and must be above {PASS_THRESHOLD}; "
        f"the lowest checkpoint, {leaf.name} ({shorten(leaf.leaf)}), "
        f"got {leaf_score.score:g}: {shorten(leaf_score.analysis, 200)}"
    )
    return failure_of(misstep_at_end(context, "answer", "unmet_checkpoint", reason))
