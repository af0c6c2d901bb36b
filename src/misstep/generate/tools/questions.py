"""The questions that a look-up's result can answer, each with an answer that can be checked."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.values import Json, JsonObject, is_number
from misstep.generate.tools.files import descendants, distinct_lines
from misstep.generate.tools.names import (
    ID_LIKE_WORDS,
    STATUS_WORDS,
    TYPE_WORDS,
    last_term,
    record_kind,
    terms,
)
from misstep.generate.tools.profiles import ProbeCall
from misstep.generate.tools.records import (
    ENVELOPE_KEYS,
    FILE,
    DataRecord,
    id_field_of,
    is_mock_value,
    own_fields,
    single_word_lines,
    text_rows,
    unwrapped,
)
from misstep.generate.tools.references import NAME_WORDS, Table, row_of, tables_in
from misstep.generate.tools.wording import quoted, with_details
from misstep.text.tokens import SMALL_NUMBERS, has_literal
from misstep.text.words import field_phrase, is_plural, plural, slug

MAX_LISTED = 8

# Secrets, and what moves with the clock.
_NEVER_ASKED = {"password", "secret", "token", "pin", "at", "age", "ago", "elapsed", "timestamp"}
_MAY_BE_REWORDED = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|(?i:true|false|yes|no)$")
# An e-mail address, a run of digits, or letters with digits; but no amount with a unit, as in 5kg.
_CODE = re.compile(r"(?i)\S+@\S+|#?\d{3,}|(?!\d[\d.]*[a-z]+$)(?=.*\d)(?=.*[a-z])[#\w.-]+")


class Question(NamedTuple):
    """A question, and its answer: one value, or a list."""

    text: str  # `{it}` stands for the record, and then it needs no command before it
    answer: Json
    form: str  # questions of one form about one kind of record test the same thing
    is_quote: bool = False  # the answer must be given word for word
    stands_alone: bool = False  # it needs no command before it

    @property
    def values(self) -> list[Json]:
        return self.answer if isinstance(self.answer, list) else [self.answer]

    @property
    def is_literal(self) -> bool:
        return self.is_quote or all(map(is_literal, self.values))


def is_literal(value: Json) -> bool:
    """Return whether a right answer must spell the value as it is: an id, a code or a figure.

    It may put a small number in words, round a long one, and reword a status, a date or a phrase.
    """
    if is_number(value):
        return value not in SMALL_NUMBERS.values() and round(value, 2) == value
    return _CODE.fullmatch(str(value)) is not None


def subject_of(probe: ProbeCall) -> DataRecord | None:
    return probe.target or probe.searched_for


def questions_on(probe: ProbeCall) -> Iterator[Question]:
    """Yield what could be asked of the look-up's result."""
    result, subject = probe.result, subject_of(probe)
    if subject and subject.is_path:
        yield from _on_path(probe, subject)
        return
    if isinstance(result, str):
        yield from _on_text(result, probe)
        return
    rows = [row for table in tables_in(result) if subject and (row := row_of(subject, table))]
    is_single = isinstance(result, dict) and bool(own_fields(result))
    if rows or is_single:
        is_own = subject is not None and probe.tool.name.terms[-1:] in ((), (subject.noun,))
        takes_more = any(p.role not in ("record", "place") for p in probe.parameters)
        names_it = bool(rows) or (is_own and not (takes_more and probe.target))
        yield from _on_row(rows[0] if rows else unwrapped(result), probe, names_it)
    for table in tables_in(result):
        if not (probe.target and row_of(probe.target, table)):
            yield from _on_table(table, probe)
    if isinstance(items := unwrapped(result), list) and _is_listable(items):
        yield Question("Name each of them.", items, probe.tool.spec.name)


def _on_row(row: JsonObject, probe: ProbeCall, names_it: bool) -> Iterator[Question]:
    """Yield questions on one record's fields. With `names_it`, each says whose field it is."""
    whose = "the {} of {{it}}" if names_it else "the {}"
    is_named = (subject := subject_of(probe)) is not None and not is_literal(subject.id)
    others = [
        own_fields(r) for p in probe.tool.samples if isinstance(r := unwrapped(p.result), dict)
    ]
    for path, value in own_fields(row).items():
        name, value = str(path[-1]), _as_figure(value)
        is_constant = len(others) > 2 and all(o.get(path, 0) == others[0].get(path) for o in others)
        is_id = last_term(name) in ID_LIKE_WORDS and (len(path) > 1 or len(terms(name)) == 1)
        is_id |= bool(probe.target and probe.user and value == probe.user.id)  # their own
        is_guessable = last_term(name) in TYPE_WORDS and is_named
        if len(path) > 2 or is_constant or is_id or is_guessable or not _is_askable(name, value):
            continue
        words = " in the ".join(
            field_phrase(str(k)) for k in [name, *path[:-1]] if k == name or k not in ENVELOPE_KEYS
        )
        if any(set(terms(name)) < set(terms(str(other[-1]))) for other in own_fields(row)):
            words = f'field "{name}"'  # "the amount" may as well be `amount_refunded`
        in_cents = type(value) is int and "cents" in probe.tool.spec.description
        verb = "are" if is_plural(field_phrase(name)) else "is"
        text = f"What {verb} {whose.format(words)}{', in cents' if in_cents else ''}?"
        yield Question(text, value, words if names_it else f"{probe.tool.name.subject} {words}")
    for name, items in row.items():
        if isinstance(items, list) and _is_listable(items, least=1):
            is_prose = any(" " in str(item) for item in items)
            text = f"What are {whose.format(field_phrase(name))}?"
            text += " Quote each in full." if is_prose else ""
            yield Question(text, items, name, is_prose)


def _on_table(table: Table, probe: ProbeCall) -> Iterator[Question]:
    """Yield questions on a list of records: which there are, the highest, and those of a status."""
    rows, key = table.rows, str(table.path[0]) if table.path else "result"
    kind = probe.tool.name.subject if last_term(key) in ENVELOPE_KEYS else record_kind(key)
    kind = kind or "entry"
    names = [name for name in rows[0] if last_term(name) in NAME_WORDS]
    labels = [
        name
        for name in (*names, id_field_of(rows[0], kind))
        if all(_is_askable(name, row.get(name)) for row in rows)
    ]
    if not labels:
        if not probe.tool.search_parameters:  # which may find only some of them
            yield from _on_links(rows, kind, probe.target)
        return
    label, things = labels[0], plural(kind)
    called = field_phrase(label)
    give = f"Give the {called} of each."
    if _is_listable(listed := list(dict.fromkeys(row[label] for row in rows))):
        yield Question(
            f"Which {things} are there? {give}", listed, f"{probe.tool.spec.name} {kind}"
        )
    for name in rows[0] if len(rows) > 1 else ():
        column = [_as_figure(row.get(name)) for row in rows]
        if (
            not all(_is_askable(name, value) for value in column)
            or last_term(name) in ID_LIKE_WORDS
        ):
            continue
        if all(map(is_number, column)) and column.count(max(column)) == 1:
            text = f"Which {kind} has the highest {field_phrase(name)}? Give its {called}."
            yield Question(text, rows[column.index(max(column))][label], f"highest {kind} {name}")
        elif last_term(name) in (*STATUS_WORDS, *TYPE_WORDS) and len(set(column)) > 1:
            for value in dict.fromkeys(column):
                found = [row[label] for row in rows if row[name] == value]
                if _is_listable(found, least=1):
                    text = f"Which {things} have the {field_phrase(name)} {quoted(value)}? {give}"
                    yield Question(text, list(dict.fromkeys(found)), f"{kind} by {name}")


def _on_links(rows: list[JsonObject], kind: str, about: DataRecord | None) -> Iterator[Question]:
    """Yield questions on rows with no name, such as links: one field, given the others."""
    for row in rows[:20]:
        if not 2 <= len(row) <= 3 or not all(_is_askable(k, v) for k, v in row.items()):
            continue
        for name in row:
            given = {key: value for key, value in row.items() if key != name}
            found = [each.get(name) for each in rows if given.items() <= each.items()]
            if _is_listable(found, least=1) and (not about or about.id in given.values()):
                details = [f"{field_phrase(key)}: {quoted(value)}" for key, value in given.items()]
                find = with_details(f"Find the {plural(kind)}", details)
                text = f'{find} Give the "{field_phrase(name)}" value of each.'
                yield Question(
                    text,
                    list(dict.fromkeys(found)),
                    f"{kind} {last_term(name) in TYPE_WORDS}",
                    stands_alone=True,
                )


def _on_text(text: str, probe: ProbeCall) -> Iterator[Question]:
    rows = text_rows(text)
    if _is_listable(lines := single_word_lines(text)):
        yield Question("Name each of them.", lines, probe.tool.spec.name)
    elif len(rows) == 1 and len(rows[0]) > 1:
        yield from _on_row(rows[0], probe, names_it=False)
    elif (found := probe.searched_for) and text == found.id:
        yield Question(f"What is the {found.kind} ID of {{it}}?", text, f"{found.kind} ID")
    elif len(text.split()) < 4 and _is_askable("result", text) and probe.values:
        yield Question("What is the result?", text, probe.tool.spec.name)
    elif "\n" in text.strip():
        yield from _on_lines(text, "the result")


def _on_path(probe: ProbeCall, path: DataRecord) -> Iterator[Question]:
    """Yield questions on what a file holds, or on the files in a folder."""
    shown = probe.response.text
    if path.kind == FILE and path.text and path.text.strip() in str(probe.result):
        is_table = str(path.id).endswith(".csv")
        yield from _on_cells(path.text) if is_table else _on_lines(path.text, "{it}")
        yield from _on_whereabouts(path)
    elif path.kind != FILE:
        files = [each.row["name"] for each in descendants(path) if each.kind == FILE]
        named = [name for name in files if has_literal(shown, name)]
        if _is_listable(named, least=1 if probe.tool.search_parameters else 2):
            is_deep = len(named) > sum(child.kind == FILE for child in path.children)
            form = "found" if probe.tool.search_parameters else "tree" if is_deep else "files"
            yield Question("Name every file that it shows.", named, form, is_quote=True)
    elif isinstance(probe.result, str):
        yield from _on_text(probe.result, probe)


def _on_whereabouts(file: DataRecord) -> Iterator[Question]:
    """Yield a question on which file of a folder has a line, if only this one does."""
    assert file.parent
    others = [each for each in descendants(file.parent) if each is not file and each.text]
    own_words = set(terms(slug(file.row["name"])))  # which would give it away
    for line in distinct_lines(file.text) if 2 <= len(others) < MAX_LISTED else ():
        if own_words.isdisjoint(terms(slug(line))) and not any(line in o.text for o in others):
            where = "" if file.parent.id == "." else f" in the folder {quoted(file.parent.id)}"
            text = f'Which file{where} has the text "{line}"? Give its name, without any folder.'
            yield Question(text, file.row["name"], "whereabouts", stands_alone=True)


def _on_cells(text: str) -> Iterator[Question]:
    """Yield questions on a CSV file: one cell of the row that its first cell names."""
    header, *rows = csv.reader(text.strip().splitlines()[:200])
    for row in (row for row in rows if len(row) == len(header)):
        if sum(other[:1] == row[:1] for other in rows) == 1 and _is_askable(header[0], row[0]):
            for name, cell in zip(header[1:], row[1:], strict=True):
                if _is_askable(name, value := _as_count(cell)):
                    where = f'where "{header[0]}" is {quoted(row[0])}'
                    yield Question(f'In {{it}}, what is "{name}" {where}?', value, "cell")


def _on_lines(text: str, where: str) -> Iterator[Question]:
    """Yield questions on a text: the value after a label, or a line that has a certain word."""
    counts = Counter(re.findall(r"\w+", text.lower()))
    for line in distinct_lines(text):
        labelled = re.fullmatch(r"([A-Za-z][\w ]{1,24}?) ?[:=] ?(\S.*)", line)
        words = [
            word for word in re.findall(r"\b[A-Za-z]{5,}\b", line) if counts[word.lower()] == 1
        ]
        if labelled and text.count(labelled[1]) == 1:
            if _is_askable(labelled[1], value := _as_count(labelled[2])):
                yield Question(f'What value does {where} give for "{labelled[1]}"?', value, "value")
        elif words and len(re.findall(r"\w+", line)) > 2 and not re.search(r"[*`_|]", line):
            text_ = f'Quote in full the line of {where} that has the word "{max(words, key=len)}".'
            yield Question(text_, line.rstrip("."), "line", is_quote=True)


def _as_figure(value: Json) -> Json:
    """Return an amount that came as text, as a database's decimals do, as a number."""
    is_amount = isinstance(value, str) and re.fullmatch(r"(0|[1-9]\d*)\.\d\d", value)
    return float(value) if is_amount else value


def _as_count(text: str) -> Json:
    return int(text) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else _as_figure(text)


def _is_askable(name: str, value: Json) -> bool:
    """Return whether the field has a short value to ask for: no date, flag, secret or stand-in."""
    if set(terms(name)) & _NEVER_ASKED:
        return False
    if not isinstance(value, str):
        return is_number(value)
    is_short = 1 < len(value) <= 100 and value.isprintable() and any(map(str.isalnum, value))
    return is_short and not (_MAY_BE_REWORDED.match(value) or is_mock_value(value))


def _is_listable(items: list[Json], least: int = 2) -> bool:
    return least <= len(items) <= MAX_LISTED and all(_is_askable("item", each) for each in items)
