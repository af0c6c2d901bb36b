"""The records, protocols, state and statistics that every other package builds on."""
