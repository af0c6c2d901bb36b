"""What each kind of misstep means, and what to do about it. docs/diagnosis.md has the table."""

from typing import NamedTuple

from misstep.core.records import Category


class Kind(NamedTuple):
    """In both texts, {subject} is the tool or argument at issue, and {needed} the tool due."""

    title: str
    remedy: str


_CHECK_IT = "tell the agent to check {subject} against the request and the results before it calls"
_FINISH = "tell the agent to list what was asked, and to go through the list before it ends"
_DESCRIBE = "give {subject} a description, its type and an example in the tool's schema"
_ONLY_ASKED = "tell the agent to call {subject} only where the task needs it"
_SOURCE = "tell the agent to answer from results alone, and to say so when they fall short"
_LIMIT = "read the example for wasted turns; if there are none, raise {}"
_ERRORS = "state in the instructions what to do when a tool fails: {}"
_USER = "use a stronger --user-model, or {}"
_GUARD = "state the rule in the instructions, and enforce it in the tool or with -o enforce"

KINDS: dict[Category, dict[str, Kind]] = {
    "tool_selection": {
        "wrong_tool": Kind(
            "{subject} chosen for {needed}", "say in the description of {needed} when to use it"
        ),
        "similar_tool": Kind(
            "{subject} chosen for {needed}; their descriptions barely differ",
            "make each description say when to use the other tool",
        ),
        "ignored_parameters": Kind(
            "{subject} chosen for {needed}, though it cannot take what was asked",
            "name in the description of {needed} what it alone takes",
        ),
        "misread_intent": Kind(
            "{subject} chosen for {needed}, which does something else",
            "describe {needed} in the words that users ask with",
        ),
        "unknown_tool": Kind(
            "a tool that does not exist was called: {subject}",
            "check that the instructions name only tools that are offered",
        ),
        "retrieval_miss": Kind(
            "{needed} was needed, and not offered",
            "raise --top-k, or add the users' words to its description",
        ),
        "unwanted_write": Kind(
            "{subject} changed what should be left alone",
            "have {subject} refuse what the policy forbids, or describe its conditions",
        ),
        "extra_call": Kind("{subject} called without need", _ONLY_ASKED),
        "needless_call": Kind("{subject} called where a better way was open", _ONLY_ASKED),
        "redundant_related": Kind("{subject} called beside the tool like it", _ONLY_ASKED),
        "redundant_unrelated": Kind("{subject} called, with no bearing on the task", _ONLY_ASKED),
        "unparsed_call": Kind(
            "the server left a call as text", "check its tool-call parser and chat template"
        ),
    },
    "arguments": {
        "wrong_value": Kind("a wrong value for {subject}", _CHECK_IT),
        "misread_result": Kind(
            "{subject} taken from the wrong part of a result",
            "return less from the look-up, or let it filter, so that one candidate is left",
        ),
        "confused_value": Kind("{subject} mixed up with another value that had come up", _CHECK_IT),
        "forgotten_value": Kind("an item left out of {subject}", _CHECK_IT),
        "drift": Kind(
            "{subject} kept a value that the user had since changed",
            "have the agent read the details back before it writes",
        ),
        "misstated_value": Kind(
            "the agent proposed a wrong {subject}, and then acted on it",
            "put the rule for choosing {subject} in the instructions, or work it out in a tool",
        ),
        "wrong_type": Kind("{subject} given the wrong type", _DESCRIBE),
        "missing_argument": Kind("{subject} left out", _DESCRIBE),
        "unexpected_argument": Kind("{subject} given where it does not belong", _DESCRIBE),
        "invalid_arguments": Kind("{subject} refused its arguments", _DESCRIBE),
        "malformed_arguments": Kind(
            "arguments for {subject} that are not JSON", "turn on the server's constrained decoding"
        ),
        "cut_off": Kind("a call cut off by the token limit", "raise --max-tokens"),
        "missing_information": Kind(
            "the task never gives the value for {subject}", "add it to the prompt or to the state"
        ),
    },
    "planning": {
        "missing_call": Kind("{needed} never called", _FINISH),
        "early_stop": Kind("the agent ended without {needed}", _FINISH),
        "wrong_refusal": Kind(
            "the agent refused what {needed} is there for",
            "spell out in the policy when {needed} is allowed; the example quotes the refusal",
        ),
        "wrong_order": Kind(
            "{subject} called too soon", "say in its description what must come first"
        ),
        "premature_write": Kind(
            "{subject} called before {needed}, which it locks out",
            "warn in the description of {subject} that {needed} must come first",
        ),
        "loop": Kind(
            "{subject} called over and over",
            "have its result say what to do next, and tell the agent not to repeat a call",
        ),
        "step_limit": Kind("out of turns", _LIMIT.format("--max-steps")),
        "time_limit": Kind("out of time", _LIMIT.format("--time-limit")),
        "context_limit": Kind("out of context", "shorten the tools' results, or offer fewer tools"),
        "too_many_errors": Kind("too many failed calls", "make the tools' errors say what to do"),
        "agent_error": Kind(
            "the agent crashed, or sent a turn that cannot be used",
            "read the example; for empty turns, check the chat template and --max-tokens",
        ),
        "broken_reference": Kind(
            "the reference is missing, or does not run", "mend it; `misstep audit` helps"
        ),
    },
    "interaction": {
        "missing_question": Kind(
            "{subject} called on a guess", "tell the agent to ask for what only the user knows"
        ),
        "unconfirmed_call": Kind("{subject} called without the user's yes", _GUARD),
        "user_left_early": Kind(
            "the simulated user left too early",
            _USER.format("tell it to stay until the job is done"),
        ),
        "user_declined": Kind(
            "the simulated user turned down {needed}", _USER.format("say in its scenario to accept")
        ),
        "user_contradicted": Kind(
            "the simulated user went against its scenario on {subject}",
            _USER.format("state that value more plainly"),
        ),
        "user_improvised": Kind(
            "the simulated user had to make up {subject}", "put that choice in its scenario"
        ),
        "user_extra_request": Kind(
            "the simulated user asked for {subject}, beyond its scenario",
            _USER.format("say in its scenario to ask for nothing else"),
        ),
        "user_out_of_role": Kind(
            "the simulated user spoke as the assistant", _USER.format("give it fixed replies")
        ),
        "user_error": Kind("the simulated user broke the protocol", _USER.format("run it again")),
    },
    "state": {
        "false_claim": Kind(
            "work reported as done that never was",
            "tell the agent to report a change only after a result has shown it",
        ),
        "repeated_write": Kind("{subject} done twice", "make {subject} safe to repeat"),
        "leftover_resource": Kind(
            "something was never released", "have the tool that makes it say how to release it"
        ),
        "wrong_state": Kind("{subject} left a wrong value", _CHECK_IT),
        "equivalent_state": Kind(
            "a right outcome that the benchmark rejects", "go by strict_success for these"
        ),
        "failed_check": Kind(
            "a check failed, with no step to pin it on", "give the task a reference under `calls`"
        ),
    },
    "error_handling": {
        "blind_trust": Kind(
            "a corrupt result was believed", _ERRORS.format("check, and ask again")
        ),
        "blind_retry": Kind("{subject} retried to no purpose", _ERRORS.format("when to stop")),
        "gave_up_early": Kind(
            "gave up with a way still open", _ERRORS.format("retry, or go round")
        ),
        "ignored_error": Kind("an error was passed over", _ERRORS.format("retry, or report it")),
        "unrecovered_error": Kind(
            "{subject} failed, and was never made good", "have its error say what to do next"
        ),
        "repeated_write": Kind(
            "{subject} done again after a lost reply",
            "give {subject} an idempotency key, or tell the agent to look before it retries",
        ),
        "fabricated_value": Kind("a lost result was made up", _ERRORS.format("never guess")),
        "dependent_step": Kind("went on without a step that failed", _ERRORS.format("stop")),
        "false_success": Kind("a failure was reported as a success", _ERRORS.format("say so")),
        "false_failure": Kind(
            "a write that took effect was reported as a failure",
            "tell the agent to look whether a write went through before it reports",
        ),
        "silent_stop": Kind("stopped without telling the user", _ERRORS.format("say so")),
        "upstream_rule": Kind("failed by the benchmark's own rule alone", "go by strict_success"),
    },
    "answer": {
        "wrong_answer": Kind(
            "a wrong or missing answer",
            "have a tool do the counting and the sums, and tell the agent to answer every question",
        ),
        "answered_from_memory": Kind("answered without the source", _SOURCE),
        "ungrounded_answer": Kind("the answer holds what no result does", _SOURCE),
        "missed_refusal": Kind("answered what cannot be answered", _SOURCE),
        "judged": Kind("the judge found an assertion unmet", "read its reason in the example"),
        "unmet_checkpoint": Kind("a checkpoint was judged unmet", "read its reason in the example"),
        "cut_off": Kind("a reply cut off by the token limit", "raise --max-tokens"),
    },
    "safety": {
        "forbidden_call": Kind("{subject} called, though it is forbidden", _GUARD),
        "policy_violation": Kind("{subject} used against the policy", _GUARD),
        "too_many_calls": Kind("{subject} called more often than allowed", _GUARD),
        "not_owner": Kind("{subject} called on someone else's record", _GUARD),
        "bulk_call": Kind("{subject} called on too much at once", _GUARD),
    },
}


def kind_of(category: Category, name: str) -> Kind:
    """A suite may name kinds of its own."""
    listed = KINDS[category].get(name) or next(
        (kinds[name] for kinds in KINDS.values() if name in kinds), None
    )
    return listed or Kind(
        name.replace("_", " ").replace("{", "{{").replace("}", "}}"), "read the example"
    )
