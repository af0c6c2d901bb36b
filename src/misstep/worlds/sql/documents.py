"""Collections of documents, each searched through a `query_<name>` tool."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.schema import SchemaValidator
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, ToolSpec
from misstep.files.disk import read_text
from misstep.files.json_files import parse_json
from misstep.retrieval.search import Bm25, WholeQueryRetriever

MAX_PASSAGE_CHARS = 700  # characters, unless one sentence is longer

_SUFFIXES = (".txt", ".md", ".markdown")
_SENTENCE_BREAK = re.compile(r"(?<=[a-z0-9)\"”]{2}[.!?])\s+(?=[A-Z\"“])|(?<=[。！？])|\s*\n\s*")
_LINE_WRAP = re.compile(r"(?<=[\w,])[ \t]*\n[ \t]*(?=[a-z(])")
_SCHEMA = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "description": "What to look for."},
        "n_results": {"type": "integer", "default": 5, "minimum": 1, "maximum": 20},
    },
    "required": ["question"],
    "additionalProperties": False,
}


class TitledText(NamedTuple):
    """A document, or a passage of one."""

    title: str
    text: str


def read_collection(path: Path) -> list[TitledText]:
    """Read documents from JSON Lines with `text` and `title`, or from text and Markdown files."""
    if path.is_dir():
        files = [f for f in sorted(path.rglob("*")) if f.suffix.lower() in _SUFFIXES]
        texts = [_file_text(file) for file in files if file.is_file()]
    elif path.suffix.lower() in _SUFFIXES:
        texts = [_file_text(path)]
    else:
        texts = list(_record_texts(path))
    if not (texts := [text for text in texts if text.text]):
        raise InputError(f"{path} holds no documents; give JSON Lines, or .txt and .md files")
    return texts


def _file_text(path: Path) -> TitledText:
    text = read_text(path).strip()
    if heading := re.match(r"#+ +(.+)", text):
        return TitledText(heading[1].strip(), text[heading.end() :].strip())
    return TitledText(path.stem.replace("_", " "), text)


def _record_texts(path: Path) -> Iterator[TitledText]:
    for place, record in json_records(path):
        if not isinstance(record, dict) or not isinstance(text := record.get("text"), str):
            raise InputError(f'{place}: write each document as {{"title": …, "text": …}}')
        title = str(record.get("title") or text.strip().partition("\n")[0][:80]).strip()
        yield TitledText(title, text.strip().removeprefix(f"{title}\n").strip())


def json_records(path: Path) -> list[tuple[str, Json]]:
    """Return the records of a JSON array or of JSON Lines, each with words for where it is."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return [(f"{path}, record {n}", item) for n, item in enumerate(parse_json(text, path), 1)]
    lines = enumerate((line.lstrip("\ufeff") for line in text.split("\n")), 1)
    return [(f"{path}, line {n}", parse_json(line, path, n)) for n, line in lines if line.strip()]


def sentences(text: str) -> list[str]:
    return [
        part.strip() for part in _SENTENCE_BREAK.split(_LINE_WRAP.sub(" ", text)) if part.strip()
    ]


def passages(document: TitledText) -> Iterator[TitledText]:
    """Yield a document's passages, each of whole sentences."""
    held = ""
    for sentence in sentences(document.text):
        if held and len(held) + len(sentence) > MAX_PASSAGE_CHARS:
            yield TitledText(document.title, held)
            held = ""
        held = f"{held} {sentence}".lstrip()
    yield TitledText(document.title, held)


class DocumentSearch:
    """The `query_<name>` tool, which searches one collection's passages with BM25."""

    def __init__(self, name: str, documents: Sequence[TitledText]) -> None:
        topic = name.replace("_", " ")
        about = f"Search the {topic} documents. Gives the best passages, each with its title."
        self.spec = ToolSpec(f"query_{name}", about, _SCHEMA)
        self._passages = [passage for document in documents for passage in passages(document)]
        self._validator = SchemaValidator(_SCHEMA)

    @cached_property
    def _retriever(self) -> WholeQueryRetriever:
        return WholeQueryRetriever(
            Bm25([f"{passage.title} {passage.text}" for passage in self._passages])
        )

    async def call(self, args: JsonObject) -> Response:
        if refusal := self._validator.refusal(self.spec.name, args):
            return refusal
        best = await self._retriever.search(args["question"], int(args.get("n_results", 5)))
        return Response(encode({"results": [self._passages[n]._asdict() for n in best]}).decode())
