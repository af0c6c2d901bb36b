"""Damaging a document at random, for property tests of the readers."""

import json

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

JUNK = [None, True, -1, 1.5, 2**70, "", "x", "${x}", "a.b", [], {}, [None], [[]], {"a": 1}, [{}]]


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged(data, document):
    """The document as JSON, with one value replaced by junk."""
    document = json.loads(json.dumps(document))
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = data.draw(st.sampled_from(JUNK))
    return json.dumps(document)
