"""One tool in disguise, with the way from its real arguments to the shown ones and back."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from misstep.core.manuals import Example, Manual, read_manual
from misstep.core.values import JsonObject
from misstep.core.world import ToolSpec
from misstep.worlds.schema_parts import rewritten
from misstep.worlds.unfamiliar.box import box_for
from misstep.worlds.unfamiliar.fields import Renaming
from misstep.worlds.unfamiliar.recipe import Docs, Recipe
from misstep.worlds.unfamiliar.words import renamed_in


class Costume:
    def __init__(self, real: ToolSpec, name: str, recipe: Recipe, seed: str) -> None:
        self.real, self.name = real, name
        self._renaming = Renaming(real.parameters, seed) if recipe.parameters else None
        self._aliases = self._renaming.aliases if self._renaming else {}
        self._flat = self._renaming.schema() if self._renaming else real.parameters
        self._box = box_for(self._flat, real.name, seed) if recipe.shapes else None

    def dress(self, args: JsonObject) -> JsonObject:
        """Real arguments, as the agent would write them."""
        flat = self._renaming.shown(args) if self._renaming else args
        return self._box.packed(flat) if self._box else flat

    def undress(self, args: JsonObject) -> JsonObject:
        """The real arguments. Raises ValueError, in the agent's terms, if there are none such."""
        flat = self._box.unpacked(args, self._flat) if self._box else args
        return self._renaming.real(flat) if self._renaming else flat

    def reworded(self, error: str, tools: Mapping[str, str]) -> str:
        """An error in the agent's terms. `tools` has the alias of each tool."""

        def heading(found: re.Match[str]) -> str:
            if not found[1]:
                return f"for {self.name}:"
            path = ".".join(self._aliases.get(key, key) for key in found[1].split("."))
            return f"for {self.name}: {path}:"

        # The engine's own refusals start by naming the tool and the field, without quotes.
        error = re.sub(rf"for {re.escape(self.real.name)}:(?: ([^\s:]+):)?", heading, error)
        return renamed_in(error, {**tools, **self._aliases})

    def spec(
        self, tools: Mapping[str, str], examples: Sequence[Example] | None, docs: Docs
    ) -> ToolSpec:
        """The tool as it is shown. `examples` are real ones; None keeps those that it has."""
        names = tools if docs == "stale" else {**tools, **self._aliases}
        manual = _abridged(read_manual(self.real.description), docs)
        examples = manual.examples if examples is None else examples
        if docs != "stale":
            examples = [each._replace(args=self.dress(each.args)) for each in examples]
        errors = tuple((status, renamed_in(words, names)) for status, words in manual.errors)
        text = Manual(renamed_in(manual.purpose, names), tuple(examples), errors).text()
        schema = self._box.schema(self._flat) if self._box else self._flat
        schema = rewritten(schema, lambda part: _documented(part, names, docs))
        return replace(self.real, name=self.name, description=text, parameters=schema)


def _abridged(manual: Manual, docs: Docs) -> Manual:
    if docs == "vague":
        return Manual(re.split(r"(?<=[.!?])\s|\n", manual.purpose)[0])
    return Manual("") if docs == "none" else manual


def _documented(schema: JsonObject, names: Mapping[str, str], docs: Docs) -> JsonObject:
    """The schema with the new names in its description, or with no description."""
    bare = {key: held for key, held in schema.items() if key not in ("description", "title")}
    if docs in ("full", "stale") and isinstance(words := schema.get("description"), str):
        return {**bare, "description": renamed_in(words, names)}
    return bare
