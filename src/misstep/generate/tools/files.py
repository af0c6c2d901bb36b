"""A sandbox's files and folders as records: which parameters name them, and what to give those."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from random import Random

from misstep.generate.tools.names import DESTINATION_WORDS, SOURCE_WORDS, lexicon, terms
from misstep.generate.tools.profiles import FlatParameter, ProbeCall, ToolProfile
from misstep.generate.tools.records import FILE, FOLDER, DataRecord, RecordIndex

MAX_LINE_LENGTH = 100  # of one to ask about, or to change

_FOLDER_WORDS = {"directory", "dir", "folder", "tree"}
_FILE_WORDS = {"file", "filename", "filepath"}
_PATH_WORDS = {"path", *_FILE_WORDS, *_FOLDER_WORDS}
_WHOLE_WORDS = {"repo", "repository", "root", "workspace", "cwd"}
_OLD_WORDS = {"old", "search", "find", "original"}
_NEW_WORDS = {"new", "replace", "replacement"}
_AMOUNT = re.compile(r"(?<![\w.:/,-])[1-9]\d{0,5}(?![\w:/-]|[.,]\d)")


def link_paths(tool: ToolProfile) -> None:
    """Mark the parameters that name a file or a folder, a new one, or text to replace in one."""
    named = set(tool.name.terms)
    is_about_files = named & _PATH_WORDS or _PATH_WORDS & set(terms(tool.spec.description[:120]))
    for parameter in tool.parameters:
        own = set(parameter.terms)
        is_end = is_about_files and own <= {*SOURCE_WORDS, *DESTINATION_WORDS}
        is_path = (parameter.terms[-1] in _PATH_WORDS or is_end) and not own & _WHOLE_WORDS
        if not is_path or parameter.role not in ("text", "place", "record"):
            continue
        is_search = not tool.writes and tool.name.verb in ("list", "search", "find")
        is_folder = not own & _FILE_WORDS and ((own | named) & _FOLDER_WORDS or is_search)
        is_made = tool.name.family == "create" and named & _PATH_WORDS
        is_new = tool.writes and (is_made or own & {"new", *DESTINATION_WORDS})
        parameter.role = "new path" if is_new else "record"
        parameter.kinds, parameter.key_field = (FOLDER if is_folder else FILE,), ""
    if tool.writes and any(p.kinds == (FILE,) for p in tool.record_parameters):
        for parameter in tool.parameters:
            if parameter.role in ("text", "query") and set(parameter.terms) & _OLD_WORDS:
                parameter.role = "old text"
            elif parameter.role == "text" and set(parameter.terms) & _NEW_WORDS:
                parameter.role = "new text"


def path_values(
    tool: ToolProfile, records: Mapping[str, DataRecord], index: RecordIndex, random: Random
) -> dict[str, str | None]:
    """Return the tool's new paths, patterns and texts, by key. One that cannot be made is None.

    A folder under the key of a new path is where that path goes.
    """
    existing = [records[p.key] for p in tool.record_parameters if p.key in records]
    source = next((record for record in existing if record.is_path), None)
    old, new = _replacement(source, random) if source else (None, None)
    found: dict[str, str | None] = {}
    for parameter in (p for p in tool.parameters if p.required):
        if parameter.role == "new path":
            name = _new_name(parameter, source, random)
            folder = records.get(parameter.key) or random.choice(_folders_for(name, source, index))
            path = PurePosixPath(str(folder.id), name).as_posix()
            if source and path == source.id:
                path = PurePosixPath(path).with_stem(f"{PurePosixPath(path).stem}-old").as_posix()
            found[parameter.key] = None if index.with_id(path) else path
        elif parameter.role in ("old text", "new text"):
            found[parameter.key] = old if parameter.role == "old text" else new
        elif parameter.role == "query" and source:
            found[parameter.key] = _search_term(tool, source, random)
    return found


def _new_name(parameter: FlatParameter, source: DataRecord | None, random: Random) -> str:
    """Return the last part of a new path. What is moved or copied keeps its own."""
    names = lexicon()["values"][FOLDER if FOLDER in parameter.kinds else "path"]
    return str(source.row["name"] if source and source.row else random.choice(names))


def _folders_for(name: str, source: DataRecord | None, index: RecordIndex) -> list[DataRecord]:
    """Return folders for the name: those that hold such things, or else those for anything."""
    folders, suffix = index.of_kind(FOLDER), PurePosixPath(name).suffix
    others = [folder for folder in folders if not (source and folder in source.lineage)]
    fitting = [
        folder
        for folder in others
        if any(PurePosixPath(str(child.id)).suffix == suffix for child in folder.children)
    ]
    stores = [folder for folder in others if folder.row.get("name") in lexicon()["values"][FOLDER]]
    own = [source.parent] if source and source.parent else []  # which makes it a renaming
    return [*(fitting or stores), *own] or folders


def is_renaming(probe: ProbeCall) -> bool:
    """Return whether the call gives a file a new path in the same folder."""
    paths = [PurePosixPath(probe.values[p.key]) for p in probe.parameters if p.is_path]
    return len(paths) == 2 and paths[0].parent == paths[1].parent


def _replacement(file: DataRecord, random: Random) -> tuple[str | None, str | None]:
    """Return a line of the file, and that line with a figure changed or a remark added."""
    lines = distinct_lines(file.text)
    if with_amounts := [line for line in lines if _AMOUNT.search(line, 3)]:
        line = random.choice(with_amounts)
        *_, last = _AMOUNT.finditer(line)
        return line, f"{line[: last.start()]}{_nearby_number(int(last[0]))}{line[last.end() :]}"
    if lines and str(file.id).endswith((".md", ".txt")):
        line = random.choice(lines)
        return line, f"{line} (to be confirmed)"
    return None, None


def _nearby_number(number: int) -> int:
    """Return another number of the same sort. A day of the month goes down: June has no 31st."""
    if number % 100 == 0:
        return number + 100
    return number - 1 if 1 < number <= 31 else number + 1


def distinct_lines(text: str) -> list[str]:
    """Return the short lines that stand only once in the text, less headings and bullets."""
    lines = (line.strip().lstrip("-* ") for line in text.splitlines()[:200])
    return [
        line
        for line in lines
        if 8 <= len(line) <= MAX_LINE_LENGTH and line[0].isalnum() and '"' not in line
        if text.count(line) == 1
    ]


def _search_term(tool: ToolProfile, folder: DataRecord, random: Random) -> str | None:
    """Return what to search the folder for: a glob, or a word of a file's text or name."""
    if not (files := [record for record in descendants(folder) if record.kind == FILE]):
        return None
    file, about = random.choice(files), f"{tool.spec.description} {tool.spec.parameters}".lower()
    path = PurePosixPath(str(file.id))
    if "glob" in about:
        return f"**/*{path.suffix}"
    return random.choice([path.stem, *re.findall(r"[A-Za-z]{6,}", file.text)[:3]])


def descendants(folder: DataRecord) -> list[DataRecord]:
    return [each for child in folder.children for each in (child, *descendants(child))]


def path_pattern(path: str) -> str:
    """Return a regular expression for the ways in which an agent may spell the path."""
    return rf"(^|/){re.escape(path)}/?$"
