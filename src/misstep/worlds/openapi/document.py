"""An OpenAPI document and its `$ref`s. Nothing is ever fetched."""

import logging
from pathlib import Path
from urllib.parse import unquote

from misstep.core.errors import InputError
from misstep.core.terminal import printable
from misstep.core.values import Json, JsonObject, digest, shorten
from misstep.worlds.spec_files import read_spec

MOST_FILES = 2000


def mapping(value: Json) -> JsonObject:
    """Specs in the wild have nulls and stray values where objects belong."""
    return value if isinstance(value, dict) else {}


def listing(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


class Document:
    """A spec, with the files beside or below it that it refers to."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, path.resolve().parent
        self.root = mapping(read_spec(path))
        self.version = version = str(self.root.get("openapi") or self.root.get("swagger") or "")
        if not version.startswith(("2", "3")):
            found = f"says version {version}" if version else "has no `openapi` or `swagger` key"
            raise InputError(f"{path} is not OpenAPI 2.0, 3.0, 3.1 or 3.2: it {found}")
        self._files: dict[str, Json] = {"": self.root}
        self._missed: set[str] = set()
        self._read_neighbours()
        self.fingerprint = digest(self._files)

    def _read_neighbours(self) -> None:
        """Load each local file that is referred to, and make every `$ref` relative to the root."""
        pending: list[tuple[str, Json]] = [("", self.root)]
        while pending:
            home, node = pending.pop()
            children = node.values() if isinstance(node, dict) else listing(node)
            pending += [(home, child) for child in children if isinstance(child, dict | list)]
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                file, _, pointer = node["$ref"].partition("#")
                name = self._local_name(file, home) if file else home
                if name is None:
                    continue
                node["$ref"] = f"{name}#{pointer}"
                if name not in self._files:
                    if len(self._files) >= MOST_FILES:
                        raise InputError(f"{self.path} refers to over {MOST_FILES:,} files")
                    self._files[name] = read_spec(self._folder / name)
                    pending.append((name, self._files[name]))

    def _local_name(self, file: str, home: str) -> str | None:
        try:
            path = (self._folder / Path(home).parent / unquote(file)).resolve()
            if ":" in file or not path.is_relative_to(self._folder) or not path.is_file():
                return None
        except (OSError, ValueError):
            return None
        return "" if path == self.path.resolve() else path.relative_to(self._folder).as_posix()

    def target(self, reference: str) -> Json:
        """What a `$ref` points at. One that cannot be followed stands for anything."""
        file, _, pointer = reference.partition("#")
        node = self._files.get(file) if pointer[:1] in ("", "/") else None
        for part in pointer.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            items = {str(n): item for n, item in enumerate(listing(node))} or mapping(node)
            node = items.get(key)
        if node is None and reference not in self._missed:
            self._missed.add(reference)
            if len(self._missed) <= 3:
                note = f"{self.path}: the $ref {shorten(reference)} is remote or absent; ignored"
                logging.getLogger("misstep").warning(printable(note))
        return {} if node is None else node

    def resolved(self, node: Json) -> JsonObject:
        """The object itself, if this is a reference to it. Keys beside a `$ref` win."""
        found, seen = mapping(node), set[str]()
        while isinstance(reference := found.get("$ref"), str):
            if reference in seen:  # a ring, which names nothing
                return {}
            seen.add(reference)
            own = {key: value for key, value in found.items() if key != "$ref"}
            found = {**mapping(self.target(reference)), **own}
        return found

    def merged(self, schema: Json, *, choose: bool = False) -> JsonObject:
        """A schema with its `allOf` folded in; with `choose`, its first alternative too."""
        whole: JsonObject = {}
        properties: JsonObject = {}
        required: list[Json] = []
        pending, seen = [schema], set()
        while pending:
            if id(node := pending.pop(0)) in seen:
                continue
            seen.add(id(node))
            part = self.resolved(node)
            whole = {**part, **whole}
            for name, inner in mapping(part.get("properties")).items():
                properties.setdefault(name, inner)
            required += listing(part.get("required"))
            options = listing(part.get("oneOf") or part.get("anyOf")) if choose else []
            useful = [option for option in options if mapping(option).get("type") != "null"]
            pending += [*listing(part.get("allOf")), *useful[:1]]
        whole.pop("allOf", None)
        return {**whole, "properties": properties, "required": required}
