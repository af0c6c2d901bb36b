"""Playing and grading one episode."""
