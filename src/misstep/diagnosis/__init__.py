"""Finding the first step at which a failed episode went wrong.

`diagnose` is the entry point. `candidates` works back from the failed checks, with the help of
`calls`, `dialogue`, `users`, `provenance` and `realign`; `hints` guesses at words for them.
`counterfactual` repairs a candidate, and `replay` runs and grades the result. `taxonomy` describes
each kind of misstep.
"""
