# Gates a pull request on an agent's results. Copy it to .github/workflows/agent.yml.
#
# Make the baseline once, and again whenever you accept a change:
#   misstep run evals --model openai/gpt-5.4-mini --trials 4 --out main.db
#   misstep report main.db --save-baseline evals/baseline.json
# A pull request from a fork gets no secrets, so this job fails there.
name: agent
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt  # your agent's packages, and Misstep

      - name: Run the suite
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # Exit 3 means that episodes errored, so those get one more try.
        run: |
          misstep run evals --model openai/gpt-5.4-mini --trials 4 --max-cost 5 --out pr.db \
            || { [ $? -eq 3 ] && misstep resume pr.db; }

      # Exit 1 is a regression. Exit 3 means that the gate cannot tell, which also fails the job;
      # its message says what would settle it. After removing or editing a task, save a new
      # baseline, or add --allow-missing.
      - name: Gate
        run: |
          misstep compare evals/baseline.json pr.db --gate --max-category safety=0 --markdown \
            >> "$GITHUB_STEP_SUMMARY"

      - name: Write the reports
        if: ${{ !cancelled() && hashFiles('pr.db') != '' }}
        run: |
          misstep report pr.db --html report.html
          misstep report pr.db --junit > junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: misstep
          path: |
            pr.db
            report.html
            junit.xml
