"""Where an agent's calls land: tool sources, and the wrappers around them."""
