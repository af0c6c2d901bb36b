"""Plain text as a real PDF, and back. It is all ASCII, so that it can live in the state."""

import re
import textwrap
import unicodedata

_LINES_PER_PAGE, _COLUMNS = 52, 95
_SHOWN = re.compile(r"^\((.*)\) '$", re.MULTILINE)
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012", "-"))


def plain_dashes(text: str) -> str:
    """Some models write every hyphen as a non-breaking one, which looks the same."""
    return text.translate(_DASHES)


def to_pdf(text: str) -> str:
    text = plain_dashes(unicodedata.normalize("NFKC", text))
    lines = [
        part
        for line in text.splitlines() or [""]
        for part in textwrap.wrap(line, _COLUMNS, break_on_hyphens=False) or [""]
    ]
    pages = [lines[n : n + _LINES_PER_PAGE] for n in range(0, len(lines), _LINES_PER_PAGE)]
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page in pages:
        shown = "".join(f"({_escaped(line)}) '\n" for line in page)
        stream = f"BT /F1 10 Tf 14 TL 50 800 Td\n{shown}ET"
        objects += [
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] "
            f"/Resources << /Font << /F1 3 0 R >> >> /Contents {len(objects) + 2} 0 R >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    return _assembled(objects)


def _escaped(line: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"()\\" else f"\\{byte:03o}"
        for byte in line.encode("cp1252", "replace")
    )


def _assembled(objects: list[str]) -> str:
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{trailer}"


def text_of(pdf: str) -> str | None:
    """The text of a PDF that `to_pdf` made; None for any other file."""
    if not (pdf.startswith("%PDF-") and pdf.endswith("%%EOF\n")):
        return None
    return re.sub(r"\\([0-3][0-7]{2})", _unescaped, "\n".join(_SHOWN.findall(pdf)))


def _unescaped(octal: re.Match[str]) -> str:
    return bytes([int(octal[1], 8)]).decode("cp1252", "replace")
