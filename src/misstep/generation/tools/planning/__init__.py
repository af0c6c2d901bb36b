"""Building tasks out of calls that work.

- The `composer` picks a tool and a kind of task, and keeps the best of a few candidates.
  `goals` narrows the tools that it picks from.
- Each kind is a function that fills a script: `asking` has the question and the roundup, `changing`
  the change, the batch and the clarification, and `workflows` and `refusals` have one each.
  `sequels` says which write may follow which.
- They bring records in with `introducing`, which uses the ways to find one that `lookups` lists.
- `steps` is the reference plan, as it grows.
"""
