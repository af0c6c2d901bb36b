"""Making VAKRA's four kinds of task from a SQLite file."""
