"""The words in the names of tools and parameters: finding them in a text, and writing with them."""

import re
from collections.abc import Container, Mapping, Sequence
from functools import cache, lru_cache
from itertools import count, takewhile
from random import Random

import inflection

from misstep.core.values import Json
from misstep.text.tokens import has_literal

# Names in a suite are English. These are the other words that people use for their parts.
_SPOKEN_AS = {
    "account": "账户|账号|帐户|帐号",
    "add": "添加|增加",
    "address": "地址|where should|where would",
    "amount": "金额|多少钱|how much",
    "approve": "批准|确认|同意|authorise|authorize|confirm",
    "birth": "生日|出生|birthday|born",
    "book": "预订|预定|预约|reserve",
    "buy": "购买|bought|purchase",
    "cancel": "取消",
    "card": "卡",
    "change": "改|switch|modify",
    "check": "检查|查看",
    "city": "城市",
    "close": "关闭|注销",
    "colour": "颜色|color",
    "color": "颜色|colour",
    "create": "创建|新建",
    "customer": "客户|顾客",
    "date": "日期|哪天|which day|what day",
    "delete": "删除|注销|erase|remove",
    "deposit": "存入|存款",
    "email": "邮箱|邮件",
    "exchange": "换货|更换|swap",
    "last": "surname|family",
    "modify": "改|change|update|edit|replace|exchange|swap|switch",
    "name": "姓名|名字|称呼|surname",
    "order": "订单|下单|订购",
    "password": "密码",
    "pay": "支付|付款|paid",
    "payment": "支付|付款|pay|paid",
    "phone": "电话|手机|mobile|telephone",
    "place": "下单|订购|buy",
    "product": "商品|产品|item",
    "quantity": "数量|几个|几件|多少个|多少件|how many",
    "reason": "原因|理由|为什么|why",
    "reboot": "重启|restart",
    "refund": "退款|退钱|退还|money back|reimburse",
    "reservation": "预订|预定|reserve|book",
    "reset": "重置",
    "restart": "重启|重新启动|reboot",
    "return": "退货",
    "router": "路由器",
    "send": "发送|寄|sent",
    "set": "设置|改|change|update",
    "size": "尺寸|尺码",
    "surname": "姓|last name|family name",
    "toggle": "打开|关闭|开启|关掉|turn|switch|enable|disable",
    "transfer": "转账|转入|move",
    "update": "更新|改|change|modify|edit|upgrade|downgrade|switch",
    "user": "用户",
    "withdraw": "取款|提现|withdrew|withdrawn|withdrawal",
    "zip": "邮编|邮政编码|postal|postcode",
}


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These leave it to the next words of a name to say what is done.
_LIGHT_VERBS = _word_set("do execute initiate issue make perform process")
READ_VERBS = _word_set("check fetch find get list look lookup query read retrieve search show view")
CREATE_VERBS = _word_set(
    "add append book create deposit insert issue log make new open pay place post put record "
    "register reserve save schedule send submit upload write"
)
_OTHER_VERBS = _word_set(
    "approve archive assign buy cancel change charge close delete disable edit enable exchange "
    "extend lock merge modify move publish refund reject remove rename renew reschedule reset "
    "restart return set suspend transfer unlock update upgrade withdraw"
)
# In a name these are as often the thing that is acted on: `post_delete`, `record_refund`.
_ALSO_NOUNS = _word_set("issue log new open place post query record schedule view")
_VERBS = (READ_VERBS | CREATE_VERBS | _OTHER_VERBS) - _ALSO_NOUNS
ID_WORDS = ("id", "number", "no", "code", "reference")


_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])|(?<=[a-z]\d)(?=[A-Z])")
_NAME_PART = re.compile(r"[A-Za-z]+|\d+|[^\W\da-zA-Z_]+")
_ACRONYMS = "api|csv|dns|https?|iban|id|ip|isbn|iso|otp|pdf|sid|sku|sms|ssh|ssl|tls|ur[il]|uuid|vat"
_ACRONYM = re.compile(rf"\b({_ACRONYMS})(s?)\b")
_IN_FULL = {"zip": "zip code", "phone": "phone number", "qty": "quantity", "dob": "date of birth"}
_UNITS = "mg|g|kg|lbs?|mm|cm|m|km|ml|ms|kb|mb|gb|seconds|minutes|hours|cents|usd|eur|gbp"
_UNIT = re.compile(rf"(.+?)(?: in)? ({_UNITS})")

# No frame says "then" or "after that": it would ask for an order that the plan may not need.
_FIRST_FRAMES = ("Please {}.", "Could you {}?", "Can you {}?", "I need you to {}.", "Would you {}?")
_MIDDLE_FRAMES = ("Also, {}.", "I'd also like you to {}.", "While you're at it, {}.")
_LAST_FRAMES = ("And {}.", "One more thing: {}.", "Oh, and {}.")
_LIST_OPENINGS = ("Could you take care of these?", "Here's what I need:", "A few things, please:")
_SIGN_OFFS = ("", "", "", "Thanks!", "Thank you.", "Thanks a lot.")


# A new name keeps its meaning, as the names in another vendor's API would.
_SYNONYM_TABLE = """
get fetch retrieve obtain | find locate lookup | search seek | list enumerate | read load
create make | add append | update amend modify | set assign | delete erase remove | send dispatch
post publish | cancel revoke | book reserve | check inspect | close shut | restart reboot
calculate compute | convert transform | refund reimburse | transfer move | write save
id ref identifier | user member | customer client | order purchase | account acct | product article
item entry | name label | title heading | text content | message msg | note remark comment
amount sum | quantity qty | price cost | date day | start begin | end finish | limit cap
query terms | status state | type kind | path location | reason cause | email mail | city town
details info | owner holder | issue ticket | file document | host machine | page sheet
"""
_SYNONYM_GROUPS = [group.split() for group in re.split(r"[|\n]", _SYNONYM_TABLE)]
SYNONYMS = {word: [other for other in g if other != word] for g in _SYNONYM_GROUPS for word in g}
_CANONICAL = {word: group[0] for group in _SYNONYM_GROUPS for word in group}


@lru_cache(maxsize=4096)
def name_parts(name: str, *, digits: bool = False) -> tuple[str, ...]:
    """Return the words of `cancel_order` or `cancelOrder`, in lower case; never none.

    With `digits`, each number in the name is a word too.
    """
    parts = _NAME_PART.findall(_WORD_BREAK.sub(" ", name).casefold())
    return tuple(part for part in parts if digits or not part.isdigit()) or (name.casefold(),)


@lru_cache(maxsize=4096)
def canonical_words(name: str) -> frozenset[str]:
    """Return a name's words, with synonyms and plurals made alike."""
    parts = name_parts(name, digits=True)
    stems = (part if part in _CANONICAL else part.rstrip("s") for part in parts)
    return frozenset(_CANONICAL.get(stem, stem) for stem in stems)


@lru_cache(maxsize=4096)
def action_words(tool: str) -> tuple[str, ...]:
    """Return what a tool does: "refund" for `refund_order`, `issue_refund` and `shop_refund`."""
    first, *rest = name_parts(tool)
    if first in _LIGHT_VERBS:
        thing = list(takewhile(lambda part: part not in ("to", "for", "by", "from", "on"), rest))
        return tuple(thing[-1:]) or (first,)
    verb = next((part for part in (first, *rest) if part in _VERBS), first)
    return tuple(dict.fromkeys((first, verb)))


def may_write(tool: str) -> bool:
    """Return whether a tool may change something, where only its name is known."""
    return (READ_VERBS | {"think"}).isdisjoint(name_parts(tool))


def mentions_action(normalized: str, tool: str) -> bool:
    """Return whether the text speaks of what the tool does."""
    return any(has_word(normalized, word, any_form=True) for word in action_words(tool))


def has_word(normalized: str, word: str, *, any_form: bool = False) -> bool:
    """Return whether the text has the word or a synonym. `any_form` also takes inflections."""
    return _word_pattern(word, any_form).search(normalized) is not None


@lru_cache(maxsize=4096)
def _word_pattern(word: str, any_form: bool) -> re.Pattern[str]:
    forms = []
    for form in filter(None, [word, *_SPOKEN_AS.get(word, "").split("|")]):
        spelt = _inflection_pattern(form) if any_form else f"{re.escape(form)}s?"
        forms.append(rf"(?<![a-z]){spelt}(?![a-z])" if form.isascii() else re.escape(form))
    return re.compile("|".join(forms))


def _inflection_pattern(verb: str) -> str:
    """Return a pattern for cancel, cancels, cancelled, cancelling and cancellation."""
    if re.search("[^aeiou]y$", verb):
        return rf"{re.escape(verb[:-1])}(?:y|ying|ie[ds]|ication)"
    doubled = re.escape(verb[-1])
    return rf"{re.escape(verb.removesuffix('e'))}(?:e?s?|{doubled}?(?:ed|ing|ation)|ion)"


@cache
def humanize(name: str) -> str:
    """Return a name as words: `SurfaceArea` and `surface_area` give "surface area"; `GNP` stays."""
    parts = re.findall(r"[^\W_]+", _WORD_BREAK.sub(" ", name))
    keeps_capitals = len(parts) == 1 or not name.isupper()
    shown = [p if keeps_capitals and p.isupper() and len(p) < 4 else p.lower() for p in parts]
    return " ".join("ID" if part.lower() == "id" else part for part in shown) or name


def split_unit(name: str) -> tuple[str, str]:
    """Return a name's quantity and its unit, if any: `weight_kg` gives "weight" and "kg"."""
    found = _UNIT.fullmatch(humanize(name))
    return (found[1], found[2]) if found else (humanize(name), "")


@cache
def field_phrase(name: str) -> str:
    """Return a field's name as it stands in a sentence: "callback URL", "weight in kg"."""
    text, unit = split_unit(name)
    text = _ACRONYM.sub(lambda found: found[1].upper() + found[2], _IN_FULL.get(text, text))
    return f"{text} in {unit}" if unit else text


@cache
def singular(word: str) -> str:
    is_abbreviation = len(word) < 4 and word != "ids"  # such as "sms"
    return word if is_abbreviation else str(inflection.singularize(word))


@cache
def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith("hero") else str(inflection.pluralize(noun))


def is_plural(noun: str) -> bool:
    last = split_unit(noun)[0].rpartition(" ")[2]
    return singular(last) != last


def join_with_and(items: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def slug(text: str) -> str:
    """Return the text as part of a tool's or a parameter's name. It may come out empty."""
    return "_".join(re.findall(r"[a-z0-9]+", inflection.transliterate(humanize(text)).lower()))


def unique_name(name: str, taken: Container[str]) -> str:
    """Return the name, with a number after it if it is taken."""
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(n for n in numbered if n not in taken)


def compose_request(
    opening: str, asks: Sequence[str], values: Mapping[str, Json], random: Random
) -> str:
    """Return a user's request: the situation, then what is wanted.

    Each ask is a command without a capital or a full stop, such as "refund order {order_id}".
    `{name}` in the opening or an ask stands for a value.
    """
    if len(asks) > 4 or (len(asks) > 2 and random.random() < 0.3):
        items = "".join(f"\n- {ask[0].upper()}{ask[1:]}" for ask in asks)
        text = f"{opening} {random.choice(_LIST_OPENINGS)}{items}\n"
    else:
        text = f"{opening} {' '.join(_request_sentences(asks, random))} "
    words = {name: format_value(value) for name, value in values.items()}
    return (text.format_map(words) + random.choice(_SIGN_OFFS)).strip()


def _request_sentences(asks: Sequence[str], random: Random) -> list[str]:
    first, *rest = asks
    if rest and not re.search(r",| and ", first + rest[0]) and random.random() < 0.6:
        first = f"{first}{',' * (len(first) > 30)} and {rest.pop(0)}"
    frames = [random.choice(_FIRST_FRAMES), *random.sample(_MIDDLE_FRAMES, len(rest))]
    if len(rest) > 1:
        frames[-1] = random.choice(_LAST_FRAMES)
    return [frame.format(ask) for frame, ask in zip(frames, [first, *rest], strict=True)]


def format_value(value: Json) -> str:
    """Return a value as a person would type it: 12.5 is 12.50, where that loses nothing."""
    if isinstance(value, float) and round(value, 2) == value:
        return f"{value:.0f}" if value.is_integer() else f"{value:.2f}"
    return str(value)


def unstated_values(request: str, values: Mapping[str, Json]) -> list[str]:
    """Return the names of the values that the request does not hold, letter for letter."""
    return [name for name, value in values.items() if not has_literal(request, format_value(value))]
