"""What the published benchmarks share: fetching their files, reading them, and grading."""
