import io
import re
import sys
import zipfile
from datetime import date
from pathlib import Path

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from support.gta import (
    PDF,
    PNG,
    judging,
    openapi_tools,
    pack,
    packed,
    text_of,
    values,
    write,
    zipped,
)
from support.model_server import Http, call, follow_script, script

from misstep.benchmarks.gta.data import MAX_FILE_BYTES, WORKFLOW_TOOLS
from misstep.benchmarks.gta.office import MAX_UNPACKED_BYTES

TREE = [{"id": "a", "requirements": "9", "weight": 3}, {"id": "b", "requirements": "7"}]
EXCEL = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def parts_of(document):
    document.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def report():
    document = docx.Document()
    document.add_paragraph("Sales ").add_run("rose")
    document.add_table(1, 1).cell(0, 0).text = "In a table"
    document.sections[0].footer.paragraphs[0].text = "In a footer"
    box = f"<w:txbxContent {WORD}><w:p><w:r><w:t>In a box</w:t></w:r></w:p></w:txbxContent>"
    document.add_paragraph().add_run().element.append(parse_xml(box))
    return parts_of(document) | {"word/media/image1.png": PNG + b"in a document"}


def slides():
    deck = pptx.Presentation()
    for title in "Agenda", "Thanks":
        (slide := deck.slides.add_slide(deck.slide_layouts[5])).shapes.title.text = title
    slide.notes_slide.notes_text_frame.text = "Smile"
    return parts_of(deck)


def workbook(*rows):
    book = openpyxl.Workbook()
    book.active.title = "Costs"
    for row in rows:
        book.active.append(row)
    return parts_of(book)


def with_sheet(rows, parts=None):
    sheet = f"<worksheet {EXCEL}><sheetData>{rows}</sheetData></worksheet>"
    return zipped((parts or workbook()) | {SHEET: sheet})


SHEET = "xl/worksheets/sheet1.xml"
DOCX, PPTX, XLSX = report(), slides(), workbook(["Rent", "=2*6"], [], [0, date(2025, 3, 1)])
XLSX[SHEET] = re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>12</v>", XLSX[SHEET])  # as Excel saves it


def graded(cli, server, files, *flags):
    """The episode, and the judge's request, for a pack that delivers these files."""
    paths = [str(write(f"pack/1/files/{name}", data).resolve()) for name, data in files.items()]
    ran = cli.run(pack(packed(files=paths)), *judging(server, float), *flags, command="grade")
    return ran.only, server.requests[-1]


def attached(request):
    content = request.body["messages"][-1]["content"]
    return [] if isinstance(content, str) else [part["type"] for part in content[1:]]


def test_the_judge_gets_every_kind_of_deliverable(cli, server):
    files = {"chart.png": PNG, "r.pdf": PDF, "t.csv": b"city,n\nOslo,4", "p.html": b"<b>Hi</b>"}
    files |= {"d.docx": zipped(DOCX), "s.pptx": zipped(PPTX), "x.xlsx": zipped(XLSX)}
    episode, request = graded(cli, server, {**files, "a.wav": b"RIFF\0\0\0\0WAVE"})
    for words in (
        "Oslo,4",
        "<b>Hi</b>",
        "Sales rose",
        "[slide 1]\nAgenda\n[slide 2]\nThanks",
        "[cell]\nIn a table",
        "In a footer",
        "In a box",
        "Thanks\n[speaker's notes]\nSmile",
        "[sheet Costs]\nA1: Rent | B1: 12 (=2*6) | \nA3: 0 | B3: 2025-03-01",
        "Name: a.wav",
    ):
        assert words in text_of(request)
    assert attached(request) == ["file", "image_url", "image_url"]
    assert episode["details"]["gta"]["unseen"] == ["a.wav"]


def test_office_files_can_be_skipped_as_upstream_does(cli, server):
    files = {"d.docx": zipped(DOCX), "t.csv": b"Oslo", "n.txt": b"Bergen"}
    _, request = graded(cli, server, files, "-o", "office=off")
    assert [w for w in ("Sales", "Oslo", "Bergen") if w in text_of(request)] == ["Bergen"]


def document(xml, method=zipfile.ZIP_DEFLATED):
    return zipped(DOCX | {"word/document.xml": xml}, method)


def repeating_sheet():
    """One long string, stored once and used by a whole row."""
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/strings.xml" ContentType="{kind}"/></Types>'
    parts = workbook()
    parts["[Content_Types].xml"] = re.sub(
        "<Override[^>]*sharedStrings[^>]*>", "", parts["[Content_Types].xml"].decode()
    ).replace("</Types>", listed)
    parts["xl/strings.xml"] = f"<sst {EXCEL}><si><t>{'x' * 10**6}</t></si></sst>"
    return with_sheet("<row>" + '<c t="s"><v>0</v></c>' * 16_000 + "</row>", parts)


UNRULY = {
    "entities.docx": (lambda: document('<!DOCTYPE d [<!ENTITY a "b">]><t>&a;</t>'), "type"),
    "bzip.docx": (lambda: document("<t/>", zipfile.ZIP_BZIP2), "not packed as"),
    "torn.docx": (lambda: zipped(DOCX)[:80], "not a sound .docx"),
    "cut.docx": (lambda: document("<w:document"), "not a sound .docx"),
    "cut.xlsx": (lambda: with_sheet("<row"), "not a sound .xlsx"),
    "plain.pptx": (lambda: zipped({"a.txt": "words"}), "not a sound .pptx"),
    "text.pdf": (lambda: b"I am a PDF", "not a sound .pdf"),
    "film.mp4": (lambda: bytes(MAX_FILE_BYTES + 1), "not read here"),
}
OVERSIZED = {
    "inflates.docx": (lambda: document(b" " * (MAX_UNPACKED_BYTES + 1)), "unpacks to over"),
    "repeats.xlsx": (repeating_sheet, "240,000 characters"),
    "tall.xlsx": (lambda: with_sheet('<row r="999999999"><c><v>1</v></c></row>'), "cells"),
    "slides.docx": (lambda: zipped(PPTX), "cannot be read here"),
    "long.txt": (lambda: b"word " * 10**5, "240,000 characters"),
    "huge.pdf": (lambda: PDF + bytes(MAX_FILE_BYTES), "too large"),
}


@pytest.mark.parametrize("name", UNRULY)
def test_an_unruly_file_is_named_and_not_expanded(cli, server, name):
    make, why = UNRULY[name]
    episode, request = graded(cli, server, {name: make()})
    assert why in text_of(request).partition("[Not shown: ")[2]
    assert (len(text_of(request)) < 70_000, attached(request)) == (True, [])
    assert episode["details"]["gta"]["unseen"] == [name]


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_file_that_the_judge_cannot_be_sent_whole_gives_no_score(cli, server, name):
    make, why = OVERSIZED[name]
    files = [str(write(f"pack/1/files/{name}", make()).resolve())]
    episode = cli.run(pack(packed(files=files)), *judging(server, float), command="grade").only
    assert (episode["outcome"], why in episode["error"], server.requests) == ("errored", True, [])


@pytest.fixture
def no_office_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)


def test_without_the_extra_a_document_gets_no_score(cli, server, no_office_extra):
    write("pack/d.docx", zipped(DOCX))
    write("pack/x.xlsx", zipped(XLSX))
    path = pack(packed(1, files=["d.docx"]), packed(2, files=["x.xlsx"]))
    ran = cli.run(path, *judging(server, float), command="grade")
    assert ran.outcomes == ["errored", "passed"]
    assert "pip install '.[office]'" in ran.episodes[0]["error"]


def test_without_the_extra_a_run_that_makes_documents_is_refused(cli, server, no_office_extra):
    write("out/keep.txt", b"")
    flags = [*workflow_data(asking("Write it.")), "--agent", "idle", *judging(server, float)]
    flags += [*openapi_tools(server, {"DocxFileGenerator": ["text"]}, outputs="out")]
    assert "`office` extra" in cli.refused("run", *flags, "-o", "unbound=omit")
    assert cli.run(*flags, "-o", "unbound=omit", "-o", "office=off").outcomes == ["passed"]


def test_a_packs_paths_stay_inside_its_folder_or_the_one_given(cli, server):
    own = write("elsewhere/own.txt", b"private").resolve()
    write("results/4/files/r.txt", b"moved here")
    names = [str(own), "../elsewhere/own.txt", "link.txt", "/other/machine/4/files/r.txt"]
    path = pack(*(packed(n, files=[name]) for n, name in enumerate(names, 1)))
    Path("pack/link.txt").symlink_to(own)
    ran = cli.run(path, "--data", "results", *judging(server, float), command="grade")
    assert (ran.status, ran.only["task"]) == (3, "4")
    assert sum("is not a file inside" in note for note in ran.summary["notes"]) == 3
    assert ["moved here" in text_of(request) for request in server.requests] == [True]


def test_a_graded_pack_can_be_graded_again_without_its_files(cli, server, monkeypatch):
    file = write("pack/r.txt", b"the report")
    path = pack(packed(tree=TREE, files=["r.txt"]))
    first = cli.run(path, *judging(server, float), command="grade")
    assert (values(first)["gta.root_score"], values(first)["gta.leaf_sr"]) == (8.5, 0.5)
    file.unlink()
    flags = judging(server, lambda _: 7)
    monkeypatch.setenv("MISSTEP_CACHE", "fresh")  # or the first verdicts would be reused
    again = cli.run(first.path, *flags, command="grade")
    assert "the report" in text_of(server.requests[-1])
    assert (first.outcomes, again.outcomes) == (["passed"], ["failed"])
    assert again.only["misstep"]["kind"] == "unmet_checkpoint"


def test_a_number_out_of_prose_counts_as_upstream_but_not_strictly(cli, server):
    flags = judging(server, lambda _: "9 of the files are missing.")
    found = values(cli.run(pack(packed()), *flags, command="grade"))
    assert (found["gta.root_sr"], found["strict_success"], found["gta.loose_verdicts"]) == (1, 0, 1)


def test_a_judges_outage_is_no_score(cli, server):
    flags = [*judging(server, float), "--retries", 0]
    server.respond = lambda _: Http(503)
    ran = cli.run(pack(packed()), *flags, command="grade")
    assert (ran.status, ran.outcomes) == (3, ["errored"])


def test_bad_packs(cli):
    assert "--judge-model" in cli.refused("grade", pack(packed()))
    assert "weight" in cli.refused("grade", pack(packed(tree=[{"weight": -1}])))
    newer = write("new.json", {"schema_version": 2, "tasks": [packed()]})
    assert "schema_version" in cli.refused("grade", newer)


def workflow_data(*entries):
    write("data/end.json", dict(enumerate(entries, 7)))
    return "gta/workflow", "--data", "data"


def asking(prompt, **more):
    return {"dialogs": [{"role": "user", "content": prompt}], "sub_tasks": TREE, **more}


def test_a_run_judges_the_files_that_the_tools_wrote(cli, server):
    own = write("own.txt", b"private").resolve()
    write("out/other.txt", b"another episode's")

    def respond(request):
        if "messages" in request.body:
            return follow_script(request)
        if request.path.endswith("Calculator"):
            return Http(500)
        made = write("out/my table.csv", request.body["data"].encode()).resolve()
        return "other.txt" if "Read" in request.path else {"saved": f"See {made}.", "log": str(own)}

    server.respond = respond
    steps = [call("CsvFileGenerator", data=text) for text in ("draft", "Oslo,4")]
    steps += [call("ReadCSV", data="x"), call("Calculator", data="1/0"), "All done."]
    suite = workflow_data(asking(script(*steps)))
    bound = openapi_tools(server, dict.fromkeys(WORKFLOW_TOOLS, ("data",)), outputs="out")
    ran = cli.run(*suite, *bound, *server.flags, *judging(server, float))
    assert len(server.requests[0].body["tools"]) == 37
    assert (ran.outcomes, values(ran)["gta.tool_sr"]) == (["passed"], 0.75)
    assert "[Not shown" not in str(server.requests)  # the agent's model is not offered deliverables
    shown = text_of(server.requests[-1]).partition('name="closing message"')[2]
    assert "All done." in shown and "Name: my table.csv\nOslo,4" in shown
    assert not any(words in shown for words in ("draft", "private", "another", "Calculator"))


def test_unbound_tools(cli, server):
    write("data/in.png", PNG)
    listing = asking("Sum.", tools=[{"name": "Calculator"}])
    listing["dialogs"][0]["resources"] = [{"type": "image", "path": "in.png", "url": None}]
    flags = [*workflow_data(asking("Anything."), listing), *server.flags, *judging(server, float)]
    assert "no task is runnable" in cli.refused("run", *flags)
    flags += openapi_tools(server, {"Calculator": ["expression"]})
    ran = cli.run(*flags)
    assert (ran.outcomes, values(ran)["gta.l_sr"]) == (["ungraded", "passed"], 1)
    assert attached(server.requests[0]) == ["image_url"]
    assert "Not runnable" in ran.episodes[0]["error"]
    assert cli.run(*flags, "-o", "unbound=omit").outcomes == ["passed", "passed"]


def test_files_that_could_not_reach_the_judge_are_refused_at_once(cli, server):
    flags = [*openapi_tools(server, {"Plot": ["command"]}), "-o", "unbound=omit", *server.flags]
    assert "add `outputs`" in cli.refused("run", *workflow_data(asking("Plot it.")), *flags)


def test_exported_episodes_are_graded_on_the_data_sets_trees(cli, server):
    (suite, *data), flags = workflow_data(asking("Plot it.")), judging(server, float)
    ran = cli.run(suite, *data, "--agent", "idle", "-o", "unbound=omit", *flags)
    Path("episodes.jsonl").write_text(cli("export", ran.path).out)
    again = cli.run("episodes.jsonl", "--suite", suite, *data, *flags, command="grade")
    assert values(again)["gta.root_score"] == 8.5
