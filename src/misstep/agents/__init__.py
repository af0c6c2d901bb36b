"""The agents under test, and the simulated users that they talk to."""
