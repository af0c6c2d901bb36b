"""Making tasks. There are three makers, and each package's docstring gives its steps.

- `tools`: from any tools, by probing them.
- `database`: from a SQLite file.
- `sketches`: from a graph of tools that is known in advance, as the maze's is.

They share `english` (names as words), `wording` (requests), `plans` (steps as suite-file data) and
`draft` (a suite that is not yet written). `authoring.generate` runs the first two for the command.
"""
