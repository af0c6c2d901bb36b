name: Misstep gate
description: Run a suite, gate it against a baseline, and keep one pull-request comment up to date.

inputs:
  suite:
    description: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
    required: true
  baseline:
    description: A baseline from `misstep report --save-baseline`, or a run file.
    required: true
  run-args:
    description: More flags for `misstep run`, quoted as in a shell. Nothing in them is expanded.
    default: ""
  gate-args:
    description: More flags for the gate, such as `--margin 0.05` or `--max-category safety=0`.
    default: ""
  label:
    description: The run's name in the comment and the reports.
    default: ${{ github.head_ref || github.ref_name }}
  key:
    description: Tells this job's comment and artifact from another's. By default, the suite.
    default: ""
  github-token:
    description: The token that writes the comment. Empty for no comment.
    default: ${{ github.token }}
  bot:
    description: The login that an app's token comments as, since such a token cannot ask.
    default: github-actions[bot]

outputs:
  status:
    description: 0 if the gate passed, 1 if it failed, 2 for bad input, and 3 if it cannot tell.
    value: ${{ steps.gate.outputs.status }}
  folder:
    description: The folder with the run file, report.html, junit.xml and comment.md.
    value: ${{ steps.gate.outputs.folder }}

runs:
  using: composite
  steps:
    # The agent runs in this step, so the token is kept out of it.
    - name: Run and gate
      id: gate
      shell: bash
      env:
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_RUN_ARGS: ${{ inputs.run-args }}
        INPUT_GATE_ARGS: ${{ inputs.gate-args }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_KEY: ${{ inputs.key }}
      run: python "$GITHUB_ACTION_PATH/action/gate.py"

    - name: Upload the report
      id: upload
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.gate.outputs.name }}
        path: ${{ steps.gate.outputs.folder }}
        overwrite: true

    - name: Comment
      continue-on-error: true
      shell: bash
      env:
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_BOT: ${{ inputs.bot }}
        GATE_NAME: ${{ steps.gate.outputs.name }}
        GATE_FOLDER: ${{ steps.gate.outputs.folder }}
        REPORT_URL: ${{ steps.upload.outputs.artifact-url }}
      run: python "$GITHUB_ACTION_PATH/action/comment.py"

    - name: Exit with the gate's status
      shell: bash
      env:
        GATE_STATUS: ${{ steps.gate.outputs.status }}
      run: exit "$GATE_STATUS"
