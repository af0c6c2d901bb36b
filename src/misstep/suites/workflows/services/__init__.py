"""Mock services. All that they know is in the episode's state, so none can touch the machine."""
