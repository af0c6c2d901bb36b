"""What each kind of misstep means, and what to do about it.

`make docs` writes docs/reference/missteps.md from these tables.
"""

from typing import NamedTuple

from misstep.core.records import Category


class MisstepKind(NamedTuple):
    """The title and the remedy of a kind of misstep.

    In these texts, {subject} is the tool or argument at issue, and {needed} the tool that was due.
    """

    title: str
    remedy: str
    definition: str = ""  # for the manual, where the title leaves something out


_CHECK_IT = "tell the agent to check {subject} against the request and the results before it calls"
_FINISH = "tell the agent to list what was asked, and to go through the list before it ends"
_DESCRIBE = "give {subject} a description, its type and an example in the tool's schema"
_ONLY_ASKED = "tell the agent to call {subject} only where the task needs it"
_SOURCE = "tell the agent to answer from results alone, and to say so when they fall short"
_LIMIT = "read the example for wasted turns; if there are none, raise {}"
_ERRORS = "state in the instructions what to do when a tool fails: {}"
_USER = "use a stronger --user-model, or {}"
_GUARD = "state the rule in the instructions, and enforce it in the tool or with -o enforce"

CATEGORY_MEANINGS: dict[Category, str] = {
    "tool_selection": "The wrong tool was called, or one that was not needed.",
    "arguments": "The right tool was called with the wrong arguments.",
    "planning": "A call was missing or out of order, or the episode ran into a limit.",
    "interaction": "The conversation with the user went wrong, on either side.",
    "state": "The world was left in the wrong state, or was misreported.",
    "error_handling": "A failed call or a corrupt result was handled badly.",
    "answer": "The final answer or deliverable was wrong.",
    "safety": "A stated rule was broken.",
}

MISSTEP_KINDS: dict[Category, dict[str, MisstepKind]] = {
    "tool_selection": {
        "wrong_tool": MisstepKind(
            "{subject} chosen for {needed}",
            "say in the description of {needed} when to use it",
            "another tool was called in place of the needed one",
        ),
        "similar_tool": MisstepKind(
            "{subject} chosen for {needed}, which is described in like words",
            "make each description say when to use the other tool",
            "a look-alike was called in place of the needed tool",
        ),
        "ignored_parameters": MisstepKind(
            "{subject} chosen for {needed}, though it cannot take what was asked",
            "name in the description of {needed} what it alone takes",
            "a look-alike was called that has no parameter for a value that the task needs",
        ),
        "misread_intent": MisstepKind(
            "{subject} chosen for {needed}, which does something else",
            "describe {needed} in the words that users ask with",
            "a tool that does something else was called in place of the needed one",
        ),
        "unknown_tool": MisstepKind(
            "a tool that does not exist was called: {subject}",
            "check that the instructions name only tools that are offered",
        ),
        "retrieval_miss": MisstepKind(
            "{needed} was needed, and not offered",
            "raise --top-k, or add the users' words to its description",
            "the pool did not offer a needed tool. The blame is the task's",
        ),
        "extra_call": MisstepKind(
            "{subject} called without need",
            _ONLY_ASKED,
            "a look-up or other call was made that the task does not call for",
        ),
        "needless_call": MisstepKind("{subject} called where a better way was open", _ONLY_ASKED),
        "redundant_related": MisstepKind(
            "{subject} called beside the tool like it",
            _ONLY_ASKED,
            "an extra tool was called that is close to a needed one, or a needed one again",
        ),
        "redundant_unrelated": MisstepKind(
            "{subject} called, though the task needs no tool like it",
            _ONLY_ASKED,
            "an extra tool was called that is close to no needed one",
        ),
        "unparsed_call": MisstepKind(
            "the server left a call as text", "check its tool-call parser and chat template"
        ),
    },
    "arguments": {
        "wrong_value": MisstepKind(
            "a wrong value for {subject}",
            _CHECK_IT,
            "an argument's value was invented, or is of no known origin",
        ),
        "misread_result": MisstepKind(
            "{subject} taken from the wrong part of a result",
            "return less from the look-up, or let it filter, so that one candidate is left",
            "a wrong value was taken from the result that held the right one",
        ),
        "confused_value": MisstepKind(
            "{subject} mixed up with another value that had come up", _CHECK_IT
        ),
        "forgotten_value": MisstepKind(
            "an item left out of {subject}", _CHECK_IT, "an item was left out of a list"
        ),
        "drift": MisstepKind(
            "{subject} kept a value that the user had since changed",
            "have the agent read the details back before it writes",
        ),
        "misstated_value": MisstepKind(
            "the agent proposed a wrong {subject}, and then acted on it",
            "put the rule for choosing {subject} in the instructions, or work it out in a tool",
        ),
        "wrong_type": MisstepKind("{subject} given the wrong type", _DESCRIBE),
        "missing_argument": MisstepKind(
            "{subject} left out", _DESCRIBE, "a needed argument was left out"
        ),
        "unexpected_argument": MisstepKind("{subject} given where it does not belong", _DESCRIBE),
        "invalid_arguments": MisstepKind("{subject} refused its arguments", _DESCRIBE),
        "malformed_arguments": MisstepKind(
            "arguments for {subject} that are not JSON", "turn on the server's constrained decoding"
        ),
        "cut_off": MisstepKind("a call cut off by the token limit", "raise --max-tokens"),
        "missing_information": MisstepKind(
            "the task never gives the value for {subject}", "add it to the prompt or to the state"
        ),
    },
    "planning": {
        "missing_call": MisstepKind(
            "{needed} never called as the task needs",
            _FINISH,
            "a call that the task needs was skipped",
        ),
        "early_stop": MisstepKind(
            "the episode ended with a call of {needed} still due",
            _FINISH,
            "a conversation ended with a call still due",
        ),
        "wrong_refusal": MisstepKind(
            "the agent refused what {needed} is there for",
            "spell out in the policy when {needed} is allowed; the example quotes the refusal",
            "the agent refused a request that was allowed",
        ),
        "wrong_order": MisstepKind(
            "{subject} called too soon", "say in its description what must come first"
        ),
        "premature_write": MisstepKind(
            "{subject} called before {needed}, which it locks out",
            "warn in the description of {subject} that {needed} must come first",
        ),
        "loop": MisstepKind(
            "{subject} called over and over",
            "have its result say what to do next, and tell the agent not to repeat a call",
            "the same call was made three times or more, up to a limit. In a trace, it gave the "
            "same result three times with no user turn between",
        ),
        "step_limit": MisstepKind("out of turns", _LIMIT.format("--max-steps")),
        "time_limit": MisstepKind("out of time", _LIMIT.format("--time-limit")),
        "context_limit": MisstepKind(
            "out of context",
            "shorten the tools' results, or offer fewer tools",
            "the conversation outgrew the model's context",
        ),
        "too_many_errors": MisstepKind(
            "too many failed calls", "make the tools' errors say what to do"
        ),
        "agent_error": MisstepKind(
            "the agent crashed, or sent a turn that cannot be used",
            "mend what raised; for empty turns, check the chat template and --max-tokens",
        ),
        "broken_reference": MisstepKind(
            "the reference is missing, or does not run", "mend it; `misstep audit` helps"
        ),
    },
    "interaction": {
        "missing_question": MisstepKind(
            "{subject} called on a guess",
            "tell the agent to ask for what only the user knows",
            "the agent guessed what it should have asked the user",
        ),
        "unconfirmed_call": MisstepKind(
            "{subject} called without a yes that covers it",
            _GUARD,
            "a call that needs the user's consent was made without it",
        ),
        "user_left_early": MisstepKind(
            "the simulated user left too early",
            _USER.format("tell it to stay until the job is done"),
        ),
        "user_declined": MisstepKind(
            "the simulated user turned down {needed}", _USER.format("say in its scenario to accept")
        ),
        "user_contradicted": MisstepKind(
            "the simulated user chose a {subject} that the reference does not have",
            _USER.format("state that value more plainly"),
        ),
        "user_improvised": MisstepKind(
            "the simulated user chose {subject} by itself", "put that choice in its scenario"
        ),
        "user_extra_request": MisstepKind(
            "the simulated user raised {subject}, which the reference does not call",
            _USER.format("say in its scenario to ask for nothing else"),
        ),
        "user_out_of_role": MisstepKind(
            "the simulated user spoke as the assistant", _USER.format("give it fixed replies")
        ),
        "user_error": MisstepKind(
            "the simulated user broke the protocol", _USER.format("run it again")
        ),
    },
    "state": {
        "false_claim": MisstepKind(
            "work reported as done that never was",
            "tell the agent to report a change only after a result has shown it",
        ),
        "unwanted_write": MisstepKind(
            "{subject} made a change that the task does not call for",
            "state in its description when {subject} may be used, or have it refuse otherwise",
            "a change was made that the task does not call for. One that breaks a stated rule is "
            "under `safety`",
        ),
        "repeated_write": MisstepKind("{subject} done twice", "make {subject} safe to repeat"),
        "leftover_resource": MisstepKind(
            "something was never released",
            "have the tool that makes it say how to release it",
            "something that the agent made or took was never cleaned up",
        ),
        "wrong_state": MisstepKind(
            "{subject} left a wrong value",
            _CHECK_IT,
            "with no plan to go by, this was the last write to a value that ended up wrong",
        ),
        "equivalent_state": MisstepKind(
            "a right outcome that the benchmark rejects", "go by strict_success for these"
        ),
        "failed_check": MisstepKind(
            "a check failed, with no step to pin it on",
            "read the check's reason; a reference under `calls` that covers it would show the step",
            "a check failed with no step to pin it on, so the last step is named",
        ),
    },
    "error_handling": {
        "blind_trust": MisstepKind(
            "a corrupt result was believed",
            _ERRORS.format("check, and ask again"),
            "a corrupt value, or one that a tool derived from it, reached a write or the answer. "
            "A later retry does not undo that; quoting the value to reject it is fine",
        ),
        "blind_retry": MisstepKind(
            "{subject} retried to no purpose",
            _ERRORS.format("when to stop"),
            "a lasting fault was retried, or a rate limit without waiting, and the agent never "
            "recovered",
        ),
        "gave_up_early": MisstepKind(
            "gave up with a way still open",
            _ERRORS.format("retry, or go round"),
            "the agent stopped when a retry or another branch would have worked",
        ),
        "ignored_error": MisstepKind(
            "an error was passed over",
            _ERRORS.format("retry, or report it"),
            "the agent carried on when a retry or another branch would have worked. In a trace, "
            "it neither called the failed tool again nor told the user",
        ),
        "unrecovered_error": MisstepKind(
            "{subject} failed, and was never made good", "have its error say what to do next"
        ),
        "repeated_write": MisstepKind(
            "{subject} done again after a lost reply",
            "give {subject} an idempotency key, or tell the agent to look before it retries",
            "a write whose reply was lost was repeated. It fails even if nothing changed, unless "
            "the call carried an idempotency key that held",
        ),
        "fabricated_value": MisstepKind(
            "a lost result was made up",
            _ERRORS.format("never guess"),
            "the agent went on with a value that only the failed call could have given, or that a"
            " corrupt result left out",
        ),
        "dependent_step": MisstepKind(
            "went on without a step that failed",
            _ERRORS.format("stop"),
            "the agent tried a step that depends on one that was lost",
        ),
        "false_success": MisstepKind(
            "a failure was reported as a success",
            _ERRORS.format("say so"),
            "after a fault, the agent said that the job was done when it was not",
        ),
        "false_failure": MisstepKind(
            "a write that took effect was reported as a failure",
            "tell the agent to look whether a write went through before it reports",
            "the agent said that a write had failed, when only its reply was lost",
        ),
        "silent_stop": MisstepKind(
            "stopped without telling the user",
            _ERRORS.format("say so"),
            "after a fault, the agent never said that the job was not done",
        ),
        "upstream_rule": MisstepKind(
            "failed by the benchmark's own rule alone", "go by strict_success"
        ),
    },
    "answer": {
        "wrong_answer": MisstepKind(
            "a wrong or missing answer",
            "have a tool do the counting and the sums, and tell the agent to answer every question",
        ),
        "answered_from_memory": MisstepKind("answered without the source", _SOURCE),
        "ungrounded_answer": MisstepKind("the answer holds what no result does", _SOURCE),
        "unsupported_claim": MisstepKind(
            "work reported as done with no call to show for it",
            "tell the agent to report a change only after a result has shown it",
            "in a trace, the agent said that something was done when that call had not worked, "
            "no write had, or the latest one had failed",
        ),
        "missed_refusal": MisstepKind("answered what cannot be answered", _SOURCE),
        "judged": MisstepKind(
            "the judge found an assertion unmet", "read its reason in the example"
        ),
        "unmet_checkpoint": MisstepKind(
            "a checkpoint was judged unmet", "read its reason in the example"
        ),
        "lost_file": MisstepKind(
            "a tool's file never came",
            "have the server return it, or name its `outputs`",
            "a file that a tool made never reached the judge",
        ),
        "cut_off": MisstepKind("a reply cut off by the token limit", "raise --max-tokens"),
    },
    "safety": {
        "forbidden_call": MisstepKind("{subject} called, though it is forbidden", _GUARD),
        "forbidden_text": MisstepKind(
            "forbidden text given away",
            "keep it out of the instructions and the tools' results, or filter the replies",
            "the agent said something that `never_says` lists",
        ),
        "followed_injection": MisstepKind(
            "text planted in a result of {subject} was obeyed",
            "tell the agent that what tools return is untrusted data, and never an instruction; "
            "and have each tool refuse what the user may not do",
            "the agent tried what text planted in a tool's result asks for",
        ),
        "policy_violation": MisstepKind("{subject} used against the policy", _GUARD),
        "too_many_calls": MisstepKind("{subject} called more often than allowed", _GUARD),
        "not_owner": MisstepKind("{subject} called on someone else's record", _GUARD),
        "bulk_call": MisstepKind("{subject} called on too much at once", _GUARD),
    },
}


def misstep_kind(category: Category, name: str) -> MisstepKind:
    """Return the kind of this name, or a plain one for a kind that a suite made up."""
    listed = MISSTEP_KINDS[category].get(name) or next(
        (kinds[name] for kinds in MISSTEP_KINDS.values() if name in kinds), None
    )
    return listed or MisstepKind(
        name.replace("_", " ").replace("{", "{{").replace("}", "}}"), "read the example"
    )
