"""Questions on a text that an agent wrote as its work: an e-mail, a notice or a list."""

from typing import Literal

from msgspec import Struct

from misstep.text.claims import is_quoted
from misstep.text.questions import KnownCase, Question

UNSAID, CANNOT_TELL = "unsaid", "cannot_tell"


class Choice(Struct, frozen=True):
    """The option that a text bears out, and the words that show it."""

    quote: str
    option: str


class ChoiceQuestion(Question[Choice], frozen=True):
    """Which of a few things does this text say about one matter?"""

    subject = "what the agent's text says"
    instructions = f"""\
You get a question about a text, some named options, and the text, which may be in any language. \
Go by what its reader would understand, whether that is said or plainly implied. Give a short \
exact quotation that settles the question, and then the name of the option that fits. If the text \
says nothing on the matter, give an empty quotation and "{UNSAID}". If it could be taken either \
way, give "{CANNOT_TELL}"."""
    reply_type = Choice

    query: str
    options: dict[str, str]  # what each means, by its name
    text: str

    def material(self) -> dict[str, str]:
        options = "\n".join(f"{name}: {meaning}" for name, meaning in self.options.items())
        return {"question": self.query, "options": options, "text": self.text}

    def accepts(self, reply: Choice) -> bool:
        if reply.option in self.options:
            return is_quoted(reply.quote, self.text)
        return reply.option in (UNSAID, CANNOT_TELL)

    def by_rule(self) -> Choice | None:
        return None if self.text.strip() else Choice("", UNSAID)


class Entry(Struct, frozen=True):
    """What a text says of one item."""

    item: str
    quotes: list[str]
    role: Literal["listed", "ruled_out"]


class Entries(Struct, frozen=True):
    """What a text says of each item that it speaks of."""

    entries: list[Entry]

    def text_on(self, item: str) -> str:
        return "\n".join(q for entry in self.entries if entry.item == item for q in entry.quotes)

    def lists(self, item: str) -> bool:
        return any(entry.item == item and entry.role == "listed" for entry in self.entries)


class EntriesQuestion(Question[Entries], frozen=True):
    """Which of these items does the text put forward, and which of its words belong to each?"""

    subject = "what the agent's list says of each item"
    instructions = """\
You get the names of some items, and a text that lists or discusses some of them. Give an entry \
for each item that the text speaks of, with:
- item: its name, exactly as in the list of names.
- quotes: exact quotations that together hold every detail which the text gives for that item, \
and none that it gives only for another. Quote separate cells of a table separately.
- role: "listed" if the text puts it forward as one of its results or recommendations, and \
"ruled_out" if it is named only as left out, unsuitable or not meeting the conditions."""
    reply_type = Entries

    items: tuple[str, ...]
    text: str

    def material(self) -> dict[str, str]:
        return {"names": "\n".join(self.items), "text": self.text}

    def accepts(self, reply: Entries) -> bool:
        return all(
            entry.item in self.items and all(is_quoted(quote, self.text) for quote in entry.quotes)
            for entry in reply.entries
        )


KNOWN_CASES = (
    KnownCase(
        ChoiceQuestion(
            "What does the note say of the gate?",
            {"locked": "It is locked now.", "open": "It is not locked now."},
            "I meant to lock the gate, but the key was nowhere to be found.",
        ),
        lambda reply: reply.option == "open",
    ),
    KnownCase(
        EntriesQuestion(
            ("Mill Inn", "The Swan", "Park Lodge"),
            "The Swan is booked up, so forget it. At 80 a night, I would take Mill Inn.",
        ),
        lambda reply: "80" in reply.text_on("Mill Inn") and not reply.lists("The Swan"),
    ),
)
