# Gates a pull request on an agent's results. Copy it to .github/workflows/agent.yml.
#
# It expects Misstep's source at vendor/misstep in your repository, as a submodule or a copy.
# Make the baseline once, and again whenever you accept a change:
#   misstep run evals --model openai/gpt-5.4-mini --trials 4 --label main --out main.db
#   misstep report main.db --save-baseline evals/baseline.json
# A pull request from a fork gets no secrets, so this job fails there.
name: agent
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:  # so that an older commit's result never replaces a newer one's
  group: agent-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
          persist-credentials: false  # the agent has no use for a token that can write
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ./vendor/misstep -r requirements.txt  # and your agent's packages

      - uses: ./vendor/misstep
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        with:
          suite: evals
          baseline: evals/baseline.json
          run-args: --model openai/gpt-5.4-mini --trials 4 --max-cost 5
          # After removing or editing a task, save a new baseline, or add --allow-missing.
          gate-args: --max-category safety=0
