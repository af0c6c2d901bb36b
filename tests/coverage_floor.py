"""Print the branch coverage in a SlipCover report, and fail if it is below the floor.

Only the tests' own processes are measured, and not those in which they start Misstep as a program.
"""

import json
import sys
from pathlib import Path

MIN_BRANCH_COVERAGE = 0.91  # raise it when the coverage rises

if __name__ == "__main__":
    totals = json.loads(Path(sys.argv[1]).read_bytes())["summary"]
    taken, count = (
        totals["covered_branches"],
        totals["covered_branches"] + totals["missing_branches"],
    )
    print(f"Branch coverage: {taken / count:.2%} ({taken:,} of {count:,})")
    if taken / count < MIN_BRANCH_COVERAGE:
        sys.exit(f"That is below the floor of {MIN_BRANCH_COVERAGE:.1%}.")
