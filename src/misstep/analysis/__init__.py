"""Statistics over stored runs: summaries, comparisons, gates, scorecards and rankings."""
