"""Learning what tools do by calling them.

- What is there: `results` reads the shapes of JSON and text, and `records` indexes the things that
  the state and the results show.
- What a tool takes: `parameters` reads its schema, and `linking` finds those that name a record.
- What to give it: `arguments` chooses records, and `values` makes up the rest.
- The `lab` makes the calls. `profiles` holds what each one showed.
- `survey` probes every tool and sets the useless ones aside. `findings` is what the user is told.
"""
