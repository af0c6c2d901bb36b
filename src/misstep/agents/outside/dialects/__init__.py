"""The protocols that an outside agent may speak to the model proxy."""
