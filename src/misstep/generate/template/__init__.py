"""The starter suite that `misstep init` copies."""
