"""The user's documents: which rows they are about, and which facts can be asked of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from misstep.generation.database.schema import Entity, Field, Schema
from misstep.grading.text import mentions
from misstep.worlds.sql.database import Cell, QueryFailed, quoted
from misstep.worlds.sql.documents import Text, sentences

_YEAR = r"(1\d{3}|20\d\d)"
_OPENS_WITH_YEAR = re.compile(rf"In {_YEAR}, (.+?)\.?")
_ENDS_WITH_YEAR = re.compile(rf"(.+) in {_YEAR}\.?")
_FIGURE = re.compile(r"(?<![\w.,/-])(?:\d{1,3}(?:,\d{3})+|\d{2,})(?:\.\d+)?(?![\w/-]|[.,]\d)")
_PROPER_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*(?![\w'’-]| [A-Z])")
_GAP = "____"


class Fact(NamedTuple):
    """A sentence with one value taken out of it."""

    clue: str
    answer: Cell

    def question(self, about: str) -> str:
        if _GAP in self.clue:
            return f'What fills the gap in this statement about {about}: "{self.clue}"'
        return f'For {about}, in what year did this happen: "{self.clue}"?'


class Library:
    def __init__(self, documents: Sequence[Text], schema: Schema) -> None:
        self.documents, self.schema = documents, schema
        self.by_title = {document.title.casefold(): document for document in documents}
        self._folded = [f"{d.title} {d.text}".casefold().replace(",", "") for d in documents]
        # The table that the documents are about, its column of titles, and the titles in it.
        self.entity: Entity | None = None
        self.field: Field | None = None
        self.titles: list[str] = []
        for entity in schema.entities.values():
            for field in entity.having("label", "detail", "key"):
                if len(titles := self._titles_in(field)) > len(self.titles):
                    self.entity, self.field, self.titles = entity, field, titles

    def _titles_in(self, field: Field) -> list[str]:
        sql = f"SELECT {field.sql} FROM {quoted(field.table)} WHERE typeof({field.sql}) = 'text'"
        with suppress(QueryFailed), self.schema.database.cursor(sql) as cursor:
            return sorted({title for (title,) in cursor if title.casefold() in self.by_title})
        return []

    def tells(self, answer: Cell, name: Cell) -> bool:
        """Whether a document that has the name also has the answer."""
        whole = int(answer) if isinstance(answer, float) and answer.is_integer() else answer
        parts = [str(part).casefold().replace(",", "") for part in (whole, name)]
        texts = zip(self.documents, self._folded, strict=True)
        likely = (d for d, folded in texts if all(part in folded for part in parts))
        return any(mentions(f"{document.title}\n{document.text}", answer) for document in likely)

    def in_database(self, answer: Cell, title: str) -> bool:
        """Whether the document's own row has the answer, or a row that links to it."""
        if self.entity is None or self.field is None:
            return False
        own = f"FROM {quoted(self.entity.name)} WHERE {self.field.sql} = ? COLLATE NOCASE"
        queries = [f"SELECT * {own}"] + [
            f"SELECT * FROM {quoted(link.child.table)} "
            f"WHERE {link.child.sql} IN (SELECT {link.parent.sql} {own})"
            for link in self.schema.children(self.entity)
        ]
        try:
            rows = [row for sql in queries for row in self.schema.database.query(sql, [title]).rows]
        except QueryFailed:
            return True
        return any(str(answer) in str(cell) for row in rows for cell in row)

    def is_unique(self, sentence: str, title: str) -> bool:
        """Whether no other document says the same of its own subject."""
        parts = [part.casefold().replace(",", "") for part in sentence.split(title)]
        return sum(all(part in folded for part in parts) for folded in self._folded) == 1


def quotable(document: Text) -> list[str]:
    return [s for s in sentences(document.text) if 30 <= len(s) <= 220 and '"' not in s]


def masked(sentence: str, title: str, stand_in: str) -> str | None:
    """The sentence without the title; None if a word like it remains, as "Peruvian" for "Peru"."""
    text = re.sub(rf"(?:\b[Tt]he )?(?<!\w){re.escape(title)}(?!\w)", lambda _: stand_in, sentence)
    stems = [word[:4] for word in re.findall(r"\w{4,}", title)] or [title]
    return None if any(stem in text for stem in stems) else text[0].upper() + text[1:]


def facts(sentence: str) -> Iterator[Fact]:
    """The best fact first: a year, another figure, or else a name."""
    if found := _OPENS_WITH_YEAR.fullmatch(sentence):
        yield Fact(found[2], int(found[1]))
    if (found := _ENDS_WITH_YEAR.fullmatch(sentence)) and not re.search(r",| and ", found[1]):
        yield Fact(found[1], int(found[2]))
    for found in (*_FIGURE.finditer(sentence), *_PROPER_NAME.finditer(sentence)):
        digits = found[0].replace(",", "")
        answer = int(digits) if digits.isdecimal() and digits[0] != "0" else found[0]
        yield Fact(f"{sentence[: found.start()]}{_GAP}{sentence[found.end() :]}", answer)
