"""Making tasks from any set of tools, with no model.

1. `probing` calls each tool to learn what it takes and gives, and which records the world holds.
2. `planning` builds each task around one goal, out of calls that have just worked.
3. `wording` puts the task into words twice: step by step, and as the outcome that is wanted.

A task's plan and its words grow side by side, in a `script`. All three stages read tools' names as
English, through `names` and the word lists of `lexicon.yaml`.
"""
