"""The agents under test, and the users they talk to."""
