"""Putting a task into words twice: as commands, and as the wishes behind them.

- `mentions` names records, and `call_words` the other parts of one call.
- `writes` and `questions` make sentences of those.
- `requests` joins a script's sentences into its pair of tasks.
- `rewriting` lets a model improve on them, if another can still recover the plan.
"""
