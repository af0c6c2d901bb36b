"""Tasks files as people save them give the clean file's tasks, or name the line and the cause."""

import csv
import json
import re
import subprocess
import sys
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import pytest
from openpyxl import Workbook

from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.files import spreadsheets
from misstep.runner.dask.worker import bundle_suite
from misstep.suites.suite_file import FileSuite

TOOLS = '''
from misstep import State, tool

@tool(writes=True)
def put(state: State, zip: str, total: float, phone: str = "") -> str:
    """Save."""
    state["row"].update(zip=zip, total=total)
    return "ok"
'''
ROW = {
    "zip": "10001",
    "total": 0.5,
    "count": 3,
    "paid": False,
    "note": "x",
    "items": [],
    "due": "2026-01-01",
    "at": "2026-01-01T08:00:00Z",
    "slot": "08:00",
    "phone": None,
    "other": None,
}
STATE = {"row": ROW, "orders": {"A1": {"code": "77", "fee": 2}, "A2": {"code": None}}}


@pytest.fixture(autouse=True)
def files(isolated):
    Path("tools.py").write_text(TOOLS)
    Path("state.json").write_text(json.dumps(STATE))


def load(name, text=None):
    if text is not None:
        Path(name).write_text(text)
    Path("suite.yaml").write_text(f"tools: tools.py\nstate: state.json\ntasks: {name}\n")
    return FileSuite(Path("suite.yaml"))


def refusal(name, text=None):
    with pytest.raises(InputError) as caught:
        load(name, text)
    return str(caught.value)


def write_csv(rows, delimiter=","):
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return "t.csv"


def book_of(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book, edit=lambda xml: xml):
    """`edit` changes the first sheet's XML, to write what openpyxl does not."""
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as old, zipfile.ZipFile("t.xlsx", "w", 8) as new:
        for name in old.namelist():
            text = old.read(name).decode()
            new.writestr(name, edit(text) if name.endswith("sheet1.xml") else text)
    return "t.xlsx"


def exactly(value):
    return json.dumps(value)


@pytest.mark.parametrize(
    ("path", "cell", "delimiter", "value"),
    [
        *(("row.total", cell, ",", 1100.5) for cell in ("1,100.50", "$1100.50", "1.1005E+03")),
        *(("row.total", cell, ";", 1100.5) for cell in ("1100,5", "1.100,50 €", "1\u00a0100,5")),
        ("row.total", "($1,100.50)", ",", -1100.5),
        ("row.total", "15%", ",", 0.15),
        ("row.count", "1,200", ",", 1200),
        ("row.count", "007", ",", 7),
        ("row.count", '"none"', ",", "none"),
        ("row.count", "null", ",", None),
        *(("row.paid", cell, ",", True) for cell in ("TRUE", "Yes", "1", "WAHR")),
        *(("row.zip", cell, ",", cell) for cell in ("94107", "02134")),
        ("row.zip", '="02134"', ",", "02134"),
        *(("row.note", cell, ",", cell) for cell in ("TRUE", "1.10", "12,5", "[draft] Hi")),
        *(
            ("row.due", cell, ",", "2026-03-25")
            for cell in ("3/25/2026", "25/03/2026", "25.3.2026", "March 25th, 2026", "25-Mar-26")
        ),
        ("row.at", "3/25/2026 2:30 PM", ",", "2026-03-25T14:30:00Z"),
        ("row.items", "[100,200]", ",", [100, 200]),
        ("orders.A2.code", "78", ",", "78"),
        ("orders.A2.fee", "$3", ",", 3),
        ("row.phone", "5550142", ",", "5550142"),
        ("row.other", "5", ",", 5),
    ],
)
def test_a_cell_takes_the_type_of_the_states_value(path, cell, delimiter, value):
    rows = [["prompt", f"state.{path}", f"expect.state.{path}"], ["go", cell, cell]]
    task = load(write_csv(rows, delimiter)).task("1")
    assert exactly(task.expect["state"][path]) == exactly(task.state[0][1]) == exactly(value)


@pytest.mark.parametrize(
    ("column", "cell", "delimiter", "fix"),
    [
        ("expect.state.row.total", "1,200", ";", "1.2 or 1200"),
        ("expect.state.row.total", "1.200", ";", "1.2 or 1200"),
        ("expect.state.row.total", "about 5", ",", "stands for a number"),
        ("expect.state.row.count", "15%", ",", "no %"),
        ("expect.state.row.paid", "maybe", ",", "true or false"),
        ("expect.state.row.due", "01/02/2026", ",", "2026-01-02 or 2026-02-01"),
        ("expect.state.row.due", "46027", ",", "stands for a date"),
        ("expect.state.row.zip", "2134", ",", "02134"),
        ("expect.state.row.note", "1.23457E+15", ",", "rounded"),
        ("expect.state.row.items", "a, b", ",", "[a, b]"),
        ("expect.state.row.other", "$5", ",", "a number or text"),
        ("says", "1,200", None, "write 1200, or 1, 200"),
        ("says", "12,5", ",", "one number or two"),
    ],
)
def test_an_ambiguous_cell_is_refused_with_its_line_value_and_fix(column, cell, delimiter, fix):
    rows = [["prompt", column], [], ["go", cell if delimiter else f"[{cell}]"]]
    error = refusal(write_csv(rows, delimiter or ","))
    assert all(part in error for part in ("t.csv, line 3:", cell, fix))


@pytest.mark.parametrize(("other", "value"), [("2,5", 1200), ("2.5", 1.2)])
def test_other_figures_show_the_decimal_mark(other, value):
    suite = load("t.csv", f"prompt;expect.state.row.total\ngo;1.200\ngo;{other}\n")
    assert suite.task("1").expect["state"] == {"row.total": value}


def test_a_right_agent_passes_whatever_the_spelling(cli):
    Path("agent.py").write_text(
        "async def agent(ctx):\n"
        "    await ctx.call('put', {'zip': '94107', 'total': 1100.5})\n"
        "    return 'They owe $1,200.'\n"
    )
    head = "prompt,says,expect.state.row.zip,calls,calls.tool,calls.args.zip,calls.args.total\n"
    rows = [
        *('"1,200"', "1.2E+03", '"[""1,200"", owe]"', ",94107"),
        ',,"[{tool: put, args: {zip: 94107, total: $1100.50}}]"',
        ',,,put,94107,"1,100.50"',
        ",94108",
    ]
    load("t.csv", head + "".join(f"go,{row}\n" for row in rows))
    episodes = cli.run(".", "--agent", "python:agent.py:agent").episodes
    assert len(episodes) == 7
    assert [(e["task"], e["outcome"]) for e in episodes if e["outcome"] != "passed"] == [
        ("7", "failed")
    ]


LINE = '{"prompt": "go: on", "expect": {"says": "a"}}'
TASK = "- expect: {says: [a]}\n  "


@pytest.mark.parametrize(
    ("name", "text", "line", "words"),
    [
        ("t.csv", 'id,says,prompt\n1,7,"Hello" said Ada\n', 2, "double quote"),
        ("t.csv", 'Title\nid,says,prompt\n1,7,"a\nb"\n2,8,"Say 8\n3,9,Say 9\n', 5, "double quote"),
        ("t.csv", 'id,says,prompt\n2,8,"Say 8\n3,9,"Say 9"\n', 2, "double quote"),
        ("t.csv", "prompt,says,Says\ngo,a,b\n", 1, "two columns"),
        ("t.csv", "prompt,says,expect.says\ngo,a,b\n", 1, "two columns"),
        ("t.csv", "prompt,says,expect\ngo,a,{says: b}\n", 2, "clash"),
        ("t.csv", "prompt,expect,says\ngo,{says: b},a\n", 2, "clash"),
        ("t.csv", "prompt,says,tags.a,tags\ngo,a,b,[c]\n", 2, "clash"),
        ("t.csv", "prompt,says,Nevr\ngo,a,put\n", 1, "Did you mean 'never'"),
        ("t.csv", "id,Promt,says\n1,go,a\n", 1, "Did you mean 'prompt'"),
        ("t.csv", "prompt,says,Expected answer\ngo,a,b\n", 1, "Did you mean 'answer'"),
        ("t.csv", "prompt,says,row.zip\ngo,a,b\n", 1, "'expect.state.row.zip'"),
        ("t.jsonl", f'{LINE}\n{LINE[:-2]}, "says": "b"}}}}', 2, "'says' appears twice"),
        ("t.jsonl", f'{LINE[:-1]}, "pr\\u006fmpt": "\\u003a\\u003a"}}', 1, "appears twice"),
        ("t.json", f'[{LINE},\n{LINE[:-1]},\n"prompt": "b"}}]', 3, "'prompt' appears twice"),
        ("t.json", f"```json\n[{LINE}]\n```", 1, "code fence"),
        ("t.json", f"[\n// first\n{LINE}]", 2, "remove the comment"),
        ("t.json", '[{"prompt": "NaN",\n"max_steps": NaN}]', 2, "in place of NaN"),
        ("t.jsonl", f"[\n{LINE}\n]", 1, "name in .json"),
        ("t.yaml", f"```yaml\n{TASK}prompt: go\n```", 1, "code fence"),
        ("t.yaml", "- id:\xa0a\n  prompt: go", 2, "on line 1, replace the no-break space"),
        ("t.yaml", "- prompt: go\n  expect: {state: {row.due: 3/25/2026}}", 2, "'2026-01-01'"),
        ("t.yaml", f"{TASK}prompt: Refund order #17 please", 2, "#17 please"),
        ("t.yaml", f"{TASK}prompt: Refund\n    order # 17", 3, "# 17"),
        ("t.yaml", f"{TASK}prompt: Post it in #general", 2, "#general"),
        ("t.yaml", f"{TASK}prompt: go\n  replies:\n  - It is #W12", 4, "#W12"),
        ("t.yaml", f"{TASK}state:\n    row.note: #fff\n  prompt: go", 3, "#fff"),
        ("t.yaml", f'{TASK}prompt: "Say 8\n{TASK}prompt: go\n', 2, "quoted"),
        ("t.yaml", "- prompt: go\n  expect: {says: [$1,200]}", 2, "one number or several"),
    ],
)
def test_a_slip_is_refused_with_its_line_and_cause(name, text, line, words):
    error = refusal(name, text)
    assert error.startswith(f"{name}, line {line}:") and words in error


def test_a_repeated_key_in_the_state_is_exit_2(cli):
    load("t.jsonl", LINE)
    Path("state.json").write_text('{"a": {"b": 1},\n"c": {"b": 1},\n"a": {}}')
    assert "state.json, line 3: the key 'a'" in cli.refused("run", ".", "--agent", "idle")


@pytest.mark.parametrize(
    ("name", "text", "prompt"),
    [
        ("t.yaml", f"{TASK}prompt: go # a comment\n  max_steps: 5 #2 would do", "go"),
        ("t.yaml", f"{TASK}prompt: 'order #17' #1\n  id: 1 #first", "order #17"),
        ("t.yaml", f"{TASK}prompt: |\n    order #17\n  #2\n", "order #17\n"),
        ("t.csv", '"Draft\nprompt , says\n "a, ""b"" ,c" , x\n', 'a, "b" ,c'),
        ("t.csv", 'prompt,says\nA 5" nail,x\n', 'A 5" nail'),
        ("t.csv", "prompt;says\nBe kind, prompt, brief;x\n", "Be kind, prompt, brief"),
        ("t.csv", "ID,Q3\n\nPROMPT,Expect.Says,Max steps\ngo,x,5.0\n", "go"),
    ],
)
def test_real_comments_and_harmless_quotes_load(name, text, prompt):
    assert load(name, text).task("1").prompt == prompt


def test_notes_are_passed_over_and_change_no_fingerprint(caplog):
    clean = load("t.csv", "id,prompt,says\nt1,Say 7,7\n").fingerprints
    text = "ID,Notes,Prompt,Says,Status,x-user\nt1,by Jo,Say 7,7,done,Jo\n,more to come\n"
    assert load("t.csv", text).fingerprints == clean
    (note,) = caplog.messages
    assert "'Notes', 'Status'," in note and "x-user" not in note


def test_a_workbook_gives_the_tasks_of_the_same_csv(caplog):
    book = book_of(
        ["Desk tasks"],
        [],
        ["ID", "Prompt", "tags.area", "Says", "Notes"],
        ["Refunds"],
        [1, "Say 7", "desk", 7, "#N/A"],
        [],
        [2.0, "Say 1,200", None, 1200],
    )
    for span in ("A1:E1", "A4:E4", "C5:C8"):
        book.active.merge_cells(span)
    book.create_sheet("Read me", 0).append(["Fill in the next sheet"])
    for name, state in (("More", "visible"), ("Old", "hidden")):
        sheet = book.create_sheet(name)
        sheet.sheet_state = state
        sheet.append(["prompt", "says", "id"])
        sheet.append(["Hi", "hello", name])
    book.create_sheet("People").append(["id", "name"])
    text = 'id,prompt,tags.area,says\n1,Say 7,desk,7\n2,"Say 1,200",desk,1200\nMore,Hi,,hello'
    suite = load(saved(book))
    assert suite.fingerprints == load("t.csv", text).fingerprints
    assert suite.task("2").tags == {"area": "desk"}
    assert all(name in caplog.text for name in ("'Read me'", "'Old'", "'People'", "'Notes'"))


@pytest.mark.parametrize(
    ("field", "cell", "layout", "value"),
    [
        ("zip", 94107, None, "94107"),
        ("zip", 2134, "00000", "02134"),
        ("note", 10.5, "0.00", "10.50"),
        ("note", time(9, 30), "h:mm", "09:30"),
        ("total", 1.125, '"$"#,##0.000', 1.125),
        ("total", 1100.1 - 1100, "0.00", 0.1),
        ("total", 0, '0.00;-0.00;"-"', 0),
        ("count", 15, '0" %"', 15),
        ("total", 1 / 3, None, 0.333333333333333),
        ("other", 1 / 3, None, 0.333333333333333),
        ("other", 1200, '"$"#,##0', 1200),
        ("slot", time(14, 30), "h:mm AM/PM", "14:30"),
        ("note", "\u200eopen\u200b ", None, "open"),
        ("total", 0.1 + 0.2, None, 0.3),
        ("total", 0.07, "0%", 0.07),
        ("total", "1,100.50", None, 1100.5),
        ("paid", True, None, True),
        ("due", date(2026, 1, 2), "m/d/yy", "2026-01-02"),
        ("at", datetime(2026, 1, 2, 9, 30), None, "2026-01-02T09:30:00Z"),
    ],
)
def test_a_workbooks_cell_takes_the_type_of_the_states_value(field, cell, layout, value):
    book = book_of(["prompt", f"expect.state.row.{field}"], ["go", cell])
    if layout:
        book.active["B2"].number_format = layout
    assert exactly(load(saved(book)).task("1").expect["state"][f"row.{field}"]) == exactly(value)


def formatted(column, cell, layout):
    row = {"prompt": "go", "never": "put", column: cell}
    book = book_of(list(row), list(row.values()))
    book.active.cell(2, list(row).index(column) + 1).number_format = layout
    return saved(book)


ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("cell", "layout", "shown", "said"),
    [
        (19.99 * 1.2, "$0.00", "$23.99", 23.99),
        (2.665, "0.00", "2.67", 2.67),
        (1200.4, "#,##0", "1,200", 1200),
        (1200, "General", "1200", 1200),
        (1.5, "0.0##", "1.5", 1.5),
        (-1100.5, ACCOUNTING, "$(1,100.50)", -1100.5),
        (-5, "0.0;[Red]0.0", "-5.0", -5.0),
        (9.999, r"#,##0.00\ [$€-407]", "10.00 €", 10.0),
        (0.12345, "0.0%", "12.3%", "12.3%"),
        (2134, "00000", "02134", "02134"),
        (42, '"INV-"0000', "INV-0042", "INV-0042"),
        (time(14, 30), "[$-409]h:mm\\ AM/PM;@", "2:30 PM", "2:30 PM"),
        (time(9, 5, 7), "h:mm", "9:05", "9:05"),
        (date(2026, 3, 4), "dd/mm/yyyy", "04/03/2026", "04/03/2026"),
        (datetime(2026, 3, 4, 9, 30), "yyyy\\-mm\\-dd", "2026-03-04", "2026-03-04"),
    ],
)
def test_text_to_be_read_or_said_is_what_the_sheet_shows(cell, layout, shown, said):
    assert load(formatted("prompt", cell, layout)).task("1").prompt == shown
    assert exactly(load(formatted("says", cell, layout)).task("1").expect["says"]) == exactly(
        [said]
    )


@pytest.mark.parametrize(
    ("column", "cell", "layout", "cause"),
    [
        *(("says", date(2026, 3, 4), f, "shown otherwise") for f in ("mm-dd-yy", "d mmm")),
        *(
            ("prompt", 5550142, layout, "shown otherwise")
            for layout in ("000-0000", "0.00E+00", "# ?/?", '#,##0,"K"', "[<9]0;0.0", ";;;")
        ),
        ("answer", 1 / 3, "General", "shown otherwise"),
        *((c, 9400111899223100000, "0", "rounded") for c in ("says", "prompt", "state.row.count")),
        ("expect.state.row.total", 23.988, "$0.00", "other than the sheet shows ($23.99)"),
        ("state.row.total", 0.12345, "0.0%", "other than the sheet shows (12.3%)"),
        ("expect.state.row.due", datetime(2026, 3, 4, 9, 30), "mm-dd-yy", "other than the sheet"),
        ("expect.state.row.note", 1100.5, "#,##0.00", "shown as 1,100.50"),
        ("expect.state.row.note", time(14, 30), "h:mm AM/PM", "shown as 2:30 PM"),
        ("expect.state.row.other", 42, '"INV-"0', "shown as INV-42"),
        ("expect.state.row.count", 1200, '#,##0,"K"', "other than the sheet"),
        ("says", 0, ACCOUNTING, "shown otherwise"),
    ],
)
def test_a_format_that_leaves_a_doubt_is_refused(column, cell, layout, cause):
    error = refusal(formatted(column, cell, layout))
    assert "row 2:" in error and f" in {column} " in error and cause in error


def test_hidden_rows_run_and_a_label_may_have_any_format():
    book = book_of(["prompt", "says", "tags.added"], ["go", "a", date(2026, 3, 4)])
    book.active["C2"].number_format = "d mmm"
    book.active.row_dimensions[2].hidden = True
    assert load(saved(book)).task("1").tags == {"added": "2026-03-04"}


@pytest.mark.parametrize("column", ["prompt", "says", "expect.state.row.note"])
@pytest.mark.parametrize("cell", ["#N/A", "#NAME?", "#DIV/0!", "########", "#WERT!", "Err:502"])
def test_a_formulas_error_in_a_csv_is_refused(column, cell):
    row = {"prompt": "go", "never": "put", column: cell}
    error = refusal(write_csv([row, row.values()]))
    assert f'line 2: "{cell}" in {column} is a formula\'s error' in error


@pytest.mark.parametrize("cell", ["N/A", "-", "—", "#N/A"])
def test_a_placeholder_is_a_value_only_in_quotes(cell):
    head = ["prompt", "says", "expect.state.row.note", "Notes"]
    assert f'"{cell}" in says' in refusal(write_csv([head, ["go", cell]]))
    task = load(write_csv([head, ["#HELP!", f'"{cell}"', f'"{cell}"', cell]])).task("1")
    assert (task.expect["says"], task.expect["state"]) == ([cell], {"row.note": cell})


def test_unseen_characters_at_a_cells_ends_change_nothing():
    clean = load("t.csv", "prompt,says,never\ngo,7,\n").fingerprints
    text = "\u2060prompt,says,never\ngo\u200b ,\u202a7\u202c,\u200b\n\ufeff\n"
    assert load("t.csv", text).fingerprints == clean


@pytest.mark.parametrize(
    "text",
    [
        'id,prompt,says\n1,"Hi, check A1,ok\n2,The monitor 27",ok\n',
        'id,prompt,says\n1,"Check A1,ok\n2,b,ok\n3,Which size?,27"\n',
        'id,prompt,says,Notes\n1,"Check A1,ok\n2,The monitor 27",ok\n',
        'id, prompt, says\n1, "Check A1, ok\n2, The monitor 27", ok\n',
        'says;prompt\r\nok;"Check A1\r\nok;The monitor 27"\r\n',
        'prompt\tsays\n"Check A1\tok\nThe monitor 27"\tok\n',
    ],
)
def test_a_stray_quote_that_joins_rows_is_refused(text):
    assert "line 2: a double quote opens here and closes on line" in refusal("t.csv", text)


@pytest.mark.parametrize("head", ["id,prompt,says", "prompt,says", "id,says,prompt", "says,prompt"])
@pytest.mark.parametrize(
    "prompt",
    [
        "Hi,\nplease refund A1, thanks",
        "Hi, team\nRefund A1, A2, and A3",
        "I paid $1,200\nand not $1,100",
        "Hello,\n\nRefund A1.\n\nThanks,\nAda",
        "Import these:\n1,Ada,5\n2,Bo,6\nThanks",
        "a,b\nc,d\n",
    ],
)
def test_a_prompt_may_have_several_lines(head, prompt):
    row = {"id": "1", "prompt": prompt, "says": "ok"}
    rows = [head.split(","), [row[name] for name in head.split(",")]]
    assert load(write_csv(rows)).task("1").prompt == prompt.strip()


def test_a_formula_gives_its_saved_result_and_is_refused_without_one():
    book = book_of(["prompt", "says"], ["go", "=3+4"])
    assert "sheet 'Sheet', row 2: \"=3+4\" in says is a formula with no" in refusal(saved(book))
    calculated = saved(book, lambda xml: re.sub(r"<v ?/>|<v></v>", "<v>7</v>", xml))
    assert load(calculated).task("1").expect["says"] == [7]
    assert "formula's error" in refusal(saved(book_of(["prompt", "says"], ["go", "#DIV/0!"])))


def test_a_workbook_that_is_broken_or_too_large_is_refused():
    assert "cannot be read as a workbook" in refusal("t.xlsx", "prompt,says\n")
    book = book_of(["prompt", "says"], ["go", "a"])
    padding = " " * spreadsheets.MAX_UNPACKED_BYTES
    assert "more than 64 MB" in refusal(saved(book, lambda xml: xml + padding))
    wide = "".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(3, 400)) + "</sheetData>"
    assert "5,000,000 cells" in refusal(saved(book, lambda xml: xml.replace("</sheetData>", wide)))


def test_a_vast_merged_range_is_not_filled_in():
    vast = '</sheetData><mergeCells><mergeCell ref="C3:XFD1048576"/></mergeCells>'
    book = book_of(["prompt", "says"], ["go", "a"])
    assert list(load(saved(book, lambda xml: xml.replace("</sheetData>", vast))).fingerprints) == [
        "1"
    ]


def test_a_workbook_goes_to_workers_with_the_checks_that_it_names():
    Path("checks.py").write_text("def fine(): return True")
    Path("s").mkdir()
    Path("s/suite.yaml").write_text("tasks: t.xlsx")
    rows = ["prompt", "python", "state.a"], ["go", "../checks.py:fine", "$5"]
    book_of(*rows).save("s/t.xlsx")
    assert "checks.py" in {Path(name).name for name in bundle_suite("s", Settings()).files}


def test_a_csv_does_not_load_the_workbook_library():
    load("t.csv", "prompt,says\ncafé,a\n")
    code = (
        "import sys, pathlib; from misstep.suites.suite_file import FileSuite;"
        "FileSuite(pathlib.Path('suite.yaml')); print({'openpyxl'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
