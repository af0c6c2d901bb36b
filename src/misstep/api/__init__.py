"""The Python interface to runs. `misstep` itself re-exports what is public."""
