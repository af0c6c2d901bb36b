import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from misstep.core.errors import InputError
from misstep.files.disk import decode_text
from misstep.suites.task_files import tasks_in_file

PROMPTS = [
    ("shift_jis", "注文をキャンセルしてください"),
    ("cp932", "注文①の返金をお願いします。"),
    ("euc_kr", "주문을 취소해 주세요"),
    ("big5", "請取消我的訂單"),
    ("gb18030", "请取消我的订单"),
    ("cp1250", "Proszę o zwrot"),
    ("cp1251", "Отмените мой заказ"),
    ("cp1252", "Please refund the £25 that I paid"),
    ("cp1252", "I don’t want it"),
    ("cp1252", "Refund José"),
    ("cp1252", "Refund £5"),
    ("cp1252", "Ship it to Genève"),
    ("cp1252", "Très bien"),
    ("cp1252", "Größe ändern"),
]
LAYOUTS = {
    "t.csv": lambda prompt: f"id,prompt,expect.says\r\n1,{prompt},ok\r\n",
    "t.yaml": lambda prompt: f"- prompt: {prompt}\n  expect: {{says: ok}}\n",
    "t.jsonl": lambda prompt: json.dumps({"prompt": prompt}, ensure_ascii=False) + "\n",
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("encoding", "prompt"), PROMPTS)
def test_one_task_in_a_legacy_encoding_is_read_and_the_encoding_is_named(
    caplog, name, encoding, prompt
):
    Path(name).write_bytes(LAYOUTS[name](prompt).encode(encoding))
    assert [task.data["prompt"] for task in tasks_in_file(Path(name))] == [prompt]
    assert f"{name} is not UTF-8, and was read as" in caplog.text


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")))
@example('<meta charset="iso-8859-1"> café')
@example("1+AGEAYgBj- and ~{<:Ky2;S{#,NpJ)l6HK!#~}")
@example("\x1b[31m\x01\x02 \x1b$B$3$s\x1b(B")
@example("café\0")
@example("x" * 2**20 + "é")
def test_unicode_is_always_read_exactly(prompt):
    text = f"id,prompt\n1,{prompt}\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert decode_text(text.encode(encoding), Path("t.csv")) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("prompt", ["Hi", "Refund £25", "请取消我的订单" * 30])
def test_wide_text_needs_no_byte_order_mark(caplog, encoding, prompt):
    text = LAYOUTS["t.yaml"](prompt)
    assert decode_text(text.encode(encoding), Path("t.yaml")) == text
    assert not caplog.text


def test_a_file_that_is_not_text_is_refused():
    with pytest.raises(InputError, match="not a text file"):
        decode_text(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", Path("t.csv"))


@pytest.mark.parametrize(("encoding", "prompt"), PROMPTS)
def test_one_such_task_among_many_in_ascii(encoding, prompt):
    rows = [f"{n},Cancel order W{n} please,cancelled\n" for n in range(300)]
    text = "".join(["id,prompt,expect.says\n", *rows, f"x,{prompt},ok\n"])
    assert decode_text(text.encode(encoding), Path("t.csv")) == text


@pytest.mark.parametrize("prompt", ["请退款，谢谢", "Café für José", "Верните деньги за заказ"])
def test_utf_8_with_a_stray_byte_is_refused_and_not_garbled(prompt):
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode_text(f"id,prompt\n1,{prompt}\n2,don".encode() + b"\x92t\n", Path("t.csv"))
