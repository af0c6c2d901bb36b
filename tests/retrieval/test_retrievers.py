import asyncio

import pytest

from misstep.core.settings import Settings
from misstep.files.disk import cache_folder
from misstep.retrieval import build_retriever
from misstep.retrieval.embeddings import cosine
from misstep.retrieval.search import SearchDocument


def search(documents, query, count, **options):
    async def run():
        retriever = await build_retriever(documents, Settings(options=options))
        return await retriever.search(query, count)

    return asyncio.run(run())


@pytest.mark.parametrize("retriever", ["bm25", "bm25-plain"])
def test_words_match_across_forms_and_scripts(retriever):
    documents = [
        SearchDocument(text) for text in ("", "listOpenOrders", "查询天气", "refund_payment")
    ]
    for query, found in [("refunding payments", 3), ("my order", 1), ("明天的天气如何", 2)]:
        assert search(documents, query, 1, retriever=retriever) == [found]
    assert search(documents, "", 9, retriever=retriever) == [0, 1, 2, 3]
    assert search([], "anything", 3, retriever=retriever) == []


def test_a_clipped_word_finds_the_whole_one():
    documents = [SearchDocument("wind speed"), SearchDocument("precipitation totals")]
    assert search(documents, "any precip today", 1) == [1]


def test_one_telling_step_among_many_empty_ones():
    documents = [SearchDocument(f"item{n}") for n in range(299)] + [SearchDocument("zebra")]
    request = ", ".join(f"ab{n} cd" for n in range(150)) + ", a zebra"
    assert 299 in search(documents, request, 1)


def test_the_vote_brings_in_the_leaders_group():
    rows = [("song lyrics", "music"), ("share price", "money"), ("album chart", "music")]
    documents = [SearchDocument(text, group=group) for text, group in rows]
    assert search(documents, "find the lyrics", 2) == [0, 2]
    assert search(documents, "find the lyrics", 2, vote="off") == [0, 1]


def test_a_large_index_is_stored_and_survives_damage():
    documents = [SearchDocument(f"item{n} " + "filler words " * 40) for n in range(200)]
    assert search(documents, "item17", 1) == [17]
    (stored,) = cache_folder("retrieval").iterdir()
    assert search(documents, "item18", 1) == [18]
    for damaged in (stored.read_bytes()[:5000], b"", b"not a database"):
        stored.write_bytes(damaged)
        assert search(documents, "item19", 1) == [19]


def test_cosine_is_the_dot_product_even_for_an_empty_vector():
    assert cosine((0.6, 0.8), (0.0, -1.0)) == pytest.approx(-0.8)
    assert cosine((0.6, 0.8), (0.0, 0.0)) == 0
