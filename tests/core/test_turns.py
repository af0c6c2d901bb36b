from misstep.agents.native import as_messages
from misstep.core.records import Call, Message, Usage, Wait, turns


def call(tool, actor="agent", **fields):
    return Call(actor=actor, tool=tool, args={}, result="ok", error=None, **fields)


def grouped(*events):
    return [(turn.text, *(made.tool for made in turn.calls)) for turn in turns(events)]


def test_calls_share_a_turn_with_their_asides_and_never_with_speech_or_a_wait():
    assert grouped(
        Message(actor="agent", text="Looking.", aside=True, turn=1),
        call("a", turn=1),
        Message(actor="agent", text="And this.", aside=True, turn=1),
        call("b", turn=1),
        call("c", turn=2),
        Wait(actor="agent", seconds=1, turn=2),
        call("d", turn=2),
        Message(actor="agent", text="Done.", turn=2),
    ) == [("Looking.\nAnd this.", "a", "b"), ("", "c"), ("",), ("", "d"), ("Done.",)]


def test_a_numbered_turn_may_span_a_traces_messages_and_hold_its_total_usage():
    events = call("a", turn=1, source=1), call("b", turn=1, source=2, usage=Usage(9))
    assert grouped(*events) == [("", "a", "b")]


def test_turns_without_a_number_are_told_apart_by_their_usage_or_their_source():
    first, second = (call(tool, "user", turn=3, usage=Usage(9)) for tool in "ac")
    assert grouped(first, call("b", "user", turn=3), second) == [("", "a", "b"), ("", "c")]
    history = call("a", source=0), call("b", source=0), call("c", source=3)
    assert grouped(*history) == [("", "a", "b"), ("", "c")]


def test_a_model_that_joins_an_episode_sees_calls_grouped_as_they_were_made():
    events = [call("a", turn=1), call("b", turn=1), call("mine", "user", turn=1), call("c", turn=2)]
    together, first, second, alone, _ = as_messages(events)
    assert (together.calls, alone.calls[0].name) == ((first.call, second.call), "c")
    assert len({made.id for made in (*together.calls, *alone.calls)}) == 3
