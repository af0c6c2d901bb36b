"""JUnit XML, which CI systems show as tests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from misstep.analysis.comparison import Candidate, GateResult
from misstep.analysis.decision import Decision
from misstep.analysis.records import Summary
from misstep.core.records import Episode
from misstep.core.values import inert
from misstep.reports.decision import points, verdict_sentence
from misstep.reports.text import episode_label, failure_reason
from misstep.running.runfile import RunFile

_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {"passed": "", "failed": "failure", "errored": "error", "ungraded": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Case(NamedTuple):
    name: str
    element: str = ""  # failure, error or skipped; none for a pass
    message: str = ""
    seconds: float = 0.0


def run_junit(summary: Summary, run: RunFile, bounds: GateResult) -> bytes:
    """One test for each episode, and one for each thing that is wrong with the run as a whole."""
    cases = [_episode_case(episode) for episode in run.episodes()]
    if summary.episodes.missing or summary.stopped:
        problem = summary.stopped or f"{summary.episodes.missing:,} episodes never ran"
        cases.append(Case("the run is complete", "error", problem))
    return _document([(summary.suite, cases + (_breached(bounds) if summary.complete else []))])


def _breached(gate: GateResult | None) -> list[Case]:
    return [_gate_case("floors and ceilings", gate)] if gate and not gate.passed else []


def _gate_case(name: str, gate: GateResult) -> Case:
    element = "" if gate.passed else "error" if gate.undecided else "failure"
    return Case(name, element, "; ".join(gate.reasons))


def _episode_case(episode: Episode) -> Case:
    cause = f"{episode.misstep.category}: " if episode.misstep else ""
    element, seconds = _ELEMENTS[episode.outcome], episode.metrics.get("latency", 0.0)
    return Case(episode_label(episode), element, cause + failure_reason(episode), seconds)


def decision_junit(decision: Decision) -> bytes:
    base = decision.base
    sides = [(base, _breached(base.gate))]
    sides += [(each, list(_cases(each))) for each in decision.candidates]
    return _document([(f"{side.suite}: {side.player}", cases) for side, cases in sides if cases])


def _cases(each: Candidate) -> Iterator[Case]:
    """Tasks flip by chance, so one that regressed fails only where the candidate does."""
    gap = f"; the difference is {points(each.difference)} points" if each.difference else ""
    element = {"worse": "failure", "incomplete": "error"}.get(each.verdict, "")
    yield Case("no worse than the base", element, verdict_sentence(each) + gap)
    if each.gate:
        yield _gate_case("the gate", each.gate)
    fails = each.verdict == "worse" or (each.gate and each.gate.failed)
    regressed = "failure" if fails else "skipped"
    for task, shift in each.changes.items():
        change = f"success went from {shift.base:.0%} to {shift.candidate:.0%}"
        yield Case(task, regressed if shift.candidate < shift.base else "", change)


def _document(suites: Sequence[tuple[str, list[Case]]]) -> bytes:
    everything = [case for _, cases in suites for case in cases]
    totals = _totals(everything)
    del totals["skipped"]  # Jenkins's schema allows it on a suite, but not on the root
    root = ElementTree.Element("testsuites", {"name": "misstep", **totals})
    for name, cases in suites:
        suite = _add(root, "testsuite", {"name": name, **_totals(cases)})
        for case in cases:
            fields = {"classname": name, "name": case.name, "time": f"{case.seconds:.3f}"}
            test = _add(suite, "testcase", fields)
            if case.element:
                _add(test, case.element, {"message": case.message}).text = _text(case.message)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _totals(cases: list[Case]) -> dict[str, str]:
    counts = {key: sum(case.element == kind for case in cases) for key, kind in _COUNTS.items()}
    return {key: str(count) for key, count in {"tests": len(cases), **counts}.items()}


def _add(parent: ElementTree.Element, tag: str, fields: Mapping[str, str]) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: _text(text) for key, text in fields.items()})


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", inert(text))
