"""Aids for the built-in agents, each a switch of `-o aids=…`. `switches` lists them."""
