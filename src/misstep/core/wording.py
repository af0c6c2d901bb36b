"""Whether a sentence, in English or Chinese, speaks of a tool, a fact or a value."""

import re
import unicodedata
from functools import lru_cache
from itertools import takewhile
from string import digits

from misstep.core.values import Json

# Names in a suite are English. These are the other words that people use for their parts.
_ALSO_CALLED = {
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
# These leave it to the next words of a name to say what is done.
_LIGHT_VERBS = "do execute initiate issue make perform process"
_VERBS = (
    "add approve archive assign book buy cancel change charge check close create delete deposit "
    "disable edit enable exchange extend find get list lock merge modify move pay publish read "
    "refund reject remove rename renew reschedule reset restart return search send set submit "
    "suspend transfer unlock update upgrade upload withdraw write"
)
ID_WORDS = ("id", "number", "no", "code", "reference")
_SENTENCE = re.compile(r"(?:[^.!?。\n]++|\.(?=\w))++[.!?。]*")
_ID = re.compile(r"(?<![a-z\d])[a-z]+[-_]?\d+(?![a-z\d])")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\da-zA-Z_]+")


def evened(text: str) -> str:
    """The text in lower case, with plain punctuation and no Markdown."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'").casefold()
    return re.sub(r"[*`]", "", text)


def is_chinese(text: str) -> bool:
    return re.search("[\u4e00-\u9fff]", text) is not None


def sentences(text: str) -> list[str]:
    """The text's sentences, evened, each with its closing mark."""
    return [found for match in _SENTENCE.finditer(evened(text)) if (found := match[0].strip())]


@lru_cache(maxsize=4096)
def name_parts(name: str) -> tuple[str, ...]:
    """The words of `cancel_order` or `cancelOrder`."""
    return tuple(part.casefold() for part in _NAME_PART.findall(name)) or (name.casefold(),)


@lru_cache(maxsize=4096)
def _pattern(word: str, any_form: bool) -> re.Pattern[str]:
    forms = []
    for form in filter(None, [word, *_ALSO_CALLED.get(word, "").split("|")]):
        spelt = _inflected(form) if any_form else f"{re.escape(form)}s?"
        forms.append(rf"(?<![a-z]){spelt}(?![a-z])" if form.isascii() else re.escape(form))
    return re.compile("|".join(forms))


def _inflected(verb: str) -> str:
    """A pattern for cancel, cancels, cancelled, cancelling and cancellation."""
    if re.search("[^aeiou]y$", verb):
        return rf"{re.escape(verb[:-1])}(?:y|ying|ie[ds]|ication)"
    doubled = re.escape(verb[-1])
    return rf"{re.escape(verb.removesuffix('e'))}(?:e?s?|{doubled}?(?:ed|ing|ation)|ion)"


def has_word(evened_text: str, word: str, *, any_form: bool = False) -> bool:
    """Whether the word, or another for it, is there. `any_form` takes "cancelled" for "cancel"."""
    return _pattern(word, any_form).search(evened_text) is not None


def names_deed(evened_text: str, tool: str) -> bool:
    """Whether the text speaks of what the tool does."""
    return any(has_word(evened_text, word, any_form=True) for word in deed_words(tool))


@lru_cache(maxsize=4096)
def deed_words(tool: str) -> tuple[str, ...]:
    """What a tool does: "refund" for `refund_order`, `issue_refund` and `shop_refund` alike."""
    first, *rest = name_parts(tool)
    if first in _LIGHT_VERBS.split():
        thing = list(takewhile(lambda part: part not in ("to", "for", "by", "from", "on"), rest))
        return tuple(thing[-1:]) or (first,)
    verb = next((part for part in (first, *rest) if part in _VERBS.split()), first)
    return tuple(dict.fromkeys((first, verb)))


def spellings(value: Json) -> list[str]:
    """The texts and numbers in a value, evened."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in spellings(item)]
    if value is None or isinstance(value, bool) or value == "":
        return []
    return [evened(str(int(value) if isinstance(value, float) and value.is_integer() else value))]


def has_value(evened_text: str, value: Json) -> bool:
    """Whether every scalar of the value stands whole in the text."""
    wanted = spellings(value)
    return bool(wanted) and all(_stands_whole(item, evened_text) for item in wanted)


def _stands_whole(item: str, text: str) -> bool:
    start = -1
    while (start := text.find(item, start + 1)) >= 0:
        end = start + len(item)
        if not re.search(r"[a-z\d]", text[max(start - 1, 0) : start] + text[end : end + 1]):
            return True
    return False


def ids_in(value: Json) -> list[str]:
    """The texts in a value that look like A12 or #W-12, evened."""
    return [text for text in spellings(value) if _ID.fullmatch(text.lstrip("#"))]


def names_other_id(evened_text: str, value: Json) -> bool:
    """Whether the text names A12 where the value has A14."""
    prefixes = {found.rstrip(digits) for found in _ID.findall(evened_text)}
    own = (text.lstrip("#") for text in ids_in(value))
    return any(id_.rstrip(digits) in prefixes and not has_value(evened_text, id_) for id_ in own)
