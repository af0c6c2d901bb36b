"""Finding the step where a failed episode went wrong."""
