"""Tools and calls as plain text, for the agents that do without the provider's tool calling."""
