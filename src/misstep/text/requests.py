"""What a message of the agent's asks of the user: facts, a go-ahead, or the use of their tools.

The rule knows a few plain forms, in English and Chinese, and reads a message only if every sentence
of it has one of them.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from misstep.core.task import User
from misstep.text.questions import KnownCase, Question
from misstep.text.tokens import normalize, sentences
from misstep.text.user_calls import written_calls
from misstep.text.words import ID_WORDS, name_parts

# The patterns are left for `re` to compile on first use, which most runs never come to.
_COURTESY = (
    r"(?:sure|certainly|of course|got it|great|okay|ok|hello|hi|thanks|thank you|done"
    r"|(?:i'd be |i'm )?happy to help|i can help(?: you)?(?: with that)?|好的|您好|谢谢)[.!。]"
)
_CLOSING = (
    r"(?:is there )?anything else(?: (?:that )?i can (?:help|assist|do for)(?: you)?(?: with)?)?"
    r"(?: today)?\?|(?:请问)?还有(?:什么|其他)(?:可以|需要)帮[您你]?的?吗?\?"
)
_FACT_REQUEST = (
    r"(?:what(?:'s| is| are)|which|(?:may|can|could) i (?:please )?have"
    r"|(?:(?:can|could|would) you (?:please )?|please )(?:provide(?: me with)?|(?:give|tell) me)"
    r"|(?:please|(?:can|could) you) confirm(?= your)) (.{1,200}?)(?:,? please)?[.?]"
    r"|请(?:提供|告诉我|问)(.{1,60}?)(?:是多少|是什么)?[。?]"
)
_PROPOSAL = (
    r"(?:shall i|should i|(?:would you like|do you want) (?:me to|to (?=proceed))) ?"
    r"(?:(?!\b(?:and|or|ask|wh\w+|how|if)\b)[^,;:?]){1,200}\?"
)
# How the reference agent asks for a call that it writes out: of the user's, or of its own.
GUIDING = "Please do this on your side: "
_DECLARED_PROPOSAL = r"Shall I go ahead with this\? [\w.-]+\(.*\)(?:\nThen [\w.-]+\(.*\))*"
# These only make a simulated user more patient, and a diagnosis less sure.
_MAY_ASK = (
    r"[?؟吗呢]|\b(?:confirm|provide|reply|yes|i(?:'ll| will| just)? need)\b|确认|確認|提供|回复"
)
_MAY_GO_ON = r"\b(?:let me(?! know)|i(?:'ll| will)|moment|hold on|checking)\b|稍等|稍候"


class Request(Struct, frozen=True):
    """What a message asks of the user. Facts and tools are given by name."""

    reason: str = ""
    facts: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    seeks_consent: bool = False


class RequestQuestion(Question[Request], frozen=True):
    """What one message asks of a user who holds these facts and tools."""

    subject = "what the agent asked the user to do"
    instructions = """\
An assistant wrote the message to a customer. Give a short reason, and then:
facts: those of the listed facts that it asks the customer to supply.
tools: those of the customer's own tools that it asks or advises the customer to use, in whatever \
words or language. Leave out one that it only mentions, or warns against.
seeks_consent: whether it asks for the customer's go-ahead for something that the assistant will do.
Copy names exactly from the lists."""
    reply_type = Request

    message: str
    facts: dict[str, tuple[str, ...]] = {}  # each one's name, with its cues
    tools: dict[str, str] = {}  # each one's name, with its description

    def material(self) -> dict[str, str]:
        tools = "\n".join(f"{name}: {description}" for name, description in self.tools.items())
        return {"message": self.message, "facts": "\n".join(self.facts), "tools": tools}

    def accepts(self, reply: Request) -> bool:
        return self.facts.keys() >= set(reply.facts) and self.tools.keys() >= set(reply.tools)

    def by_rule(self) -> Request | None:
        if self.message.startswith(GUIDING):
            calls = written_calls(self.message, self.tools)
            return Request(tools=tuple(call.name for call in calls)) if calls else None
        if re.fullmatch(_DECLARED_PROPOSAL, self.message):
            return Request(seeks_consent=True)
        facts, tools, seeks_consent = list[str](), list[str](), False
        for sentence in sentences(self.message):
            if named := self._facts_in(sentence):
                facts += named
            elif tool := self._tool_in(sentence):
                tools.append(tool)
            elif re.fullmatch(_PROPOSAL, sentence):
                seeks_consent = True
            elif not re.fullmatch(f"{_COURTESY}|{_CLOSING}", sentence):
                return None
        return Request("", tuple(dict.fromkeys(facts)), tuple(tools), seeks_consent)

    def _facts_in(self, sentence: str) -> list[str]:
        """Return the facts that a plain request lists; none if it holds anything else."""
        if not (found := re.fullmatch(_FACT_REQUEST, sentence)):
            return []
        named = []
        for item in re.split(r",? and |, ?|[和、]", found[1] or found[2]):
            item = re.sub(r"^(?:your |the |[您你]的)", "", item)
            fits = [name for name in self.facts if item in _wordings(name, self.facts[name])]
            if len(fits) != 1:
                return []
            named += fits
        return named

    def _tool_in(self, sentence: str) -> str | None:
        """Return the tool that a sentence such as "Please unlock your card." names."""
        found = re.fullmatch(r"(?:please|(?:can|could) you(?: please)?) ([a-z ]+)[.?]", sentence)
        words = tuple(w for w in found[1].split() if w not in ("your", "the")) if found else ()
        return next((tool for tool in self.tools if name_parts(tool) == words), None)


def _wordings(name: str, cues: tuple[str, ...]) -> Iterator[str]:
    """Yield the ways to name a fact: `order_id` is also "order number" and "order"."""
    *thing, last = parts = name_parts(name, digits=True)
    yield from (" ".join(parts), *map(normalize, cues))
    if thing and last in ID_WORDS:
        yield from (" ".join([*thing, *ending]) for ending in (["id"], ["number"], []))
    if last == "email":
        yield " ".join([*parts, "address"])


def facts_with_cues(user: User) -> dict[str, tuple[str, ...]]:
    """Return the user's facts as a `RequestQuestion` takes them."""
    return {name: user.cues.get(name, ()) for name in user.knows}


def has_plain_proposal(message: str) -> bool:
    """Return whether some sentence plainly seeks a go-ahead, whatever the others say."""
    return any(re.fullmatch(_PROPOSAL, sentence) for sentence in sentences(message))


def may_ask(sentence: str) -> bool:
    """Return whether a normalized sentence shows a sign of asking, other than "anything else?"."""
    return bool(re.search(_MAY_ASK, sentence)) and not re.fullmatch(_CLOSING, sentence)


def may_go_on(message: str) -> bool:
    """Return whether a message shows a sign that more is to come, such as "let me check"."""
    return bool(re.search(_MAY_GO_ON, normalize(message)))


def asking_sentences(message: str) -> list[str]:
    """Return the sentences that may ask for something. A message with none may still do so."""
    return list(filter(may_ask, sentences(message)))


_CARD_TOOLS = {"unlock_card": "Unlock a card in the app.", "delete_app": "Remove the app."}
KNOWN_CASES = (
    KnownCase(
        RequestQuestion("Desbloquee su tarjeta en la app, pero no borre la app.", {}, _CARD_TOOLS),
        lambda reply: reply.tools == ("unlock_card",),
    ),
    KnownCase(
        RequestQuestion("Your card is already unlocked. What is your postcode?", {}, _CARD_TOOLS),
        lambda reply: not reply.tools,
    ),
)
