"""One task as it is being built: its plan, and the words that go with it."""

from dataclasses import dataclass, field

from misstep.core.values import Json, JsonObject
from misstep.generation.tools.planning.steps import Steps
from misstep.generation.tools.wording.mentions import Mentions


@dataclass
class Script:
    """Its text holds marks in place of records, until `Mentions.render` words them."""

    kind: str
    steps: Steps = field(default_factory=Steps)
    mentions: Mentions = field(default_factory=Mentions)

    # The request:
    opening: list[str] = field(default_factory=list)  # sentences that both wordings begin with
    commands: list[str] = field(default_factory=list)  # the explicit wording, step by step
    setting: str = ""  # a sentence that leads into the indirect wording
    wishes: list[str] = field(default_factory=list)  # the indirect wording, in sentences
    appendix: list[str] = field(default_factory=list)  # lists of details that both end with
    stated: list[Json] = field(default_factory=list)  # the values that both must hold

    # What is expected, beside the plan:
    says: list[Json] = field(default_factory=list)
    refusal: str = ""  # what the reference says, where the right move is to refuse
    user: JsonObject | None = None

    def ask(self, command: str, wish: str) -> None:
        """A command has no capital and no full stop. A wish is whole sentences."""
        self.commands.append(command)
        self.wishes.append(wish)
