"""What a question calls a table's rows, a query's parameters and a cell's value."""

from misstep.generation.english import singular, slug, words
from misstep.worlds.sql.database import Cell

_UNCOUNTED = ("data", "info", "list", "staff", "history", "inventory")


def noun(table: str) -> str:
    """What one row of the table is called."""
    text = words(table)
    return f"{text} record" if text.endswith(_UNCOUNTED) else singular(text)


def parameter_name(text: str) -> str:
    name = slug(text)[:40]
    return name if name[:1].isalpha() else f"value_{name}".rstrip("_")


def shown(value: Cell) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
