"""Making VAKRA's four kinds of task from a SQLite file.

1. `schema` judges what each table and column is about, and `sampler` draws real values from them.
2. A question, with its SQL, is the user's own (`pairs`) or made from a template (`questions`).
   `queries` turns its values into parameters, and checks that it has one right answer.
3. Each kind turns questions into candidates:
   - `table` and `endpoint`: `one_query`, with `table_chains` and `joins`, or with `endpoints` and
     `endpoint_names`;
   - `hops`: `hops`, with `walks`;
   - `dialogue`: `dialogues`, with `walks` and `documents`.
4. `candidates` runs each plan against its SQL, and `builder` keeps those that agree, taking the
   kinds in turn.
5. `layout` sets them out as a suite's files. Its `draft_suite` is the way in.
"""
