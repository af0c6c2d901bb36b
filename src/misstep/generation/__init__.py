"""Building tasks from tools."""
