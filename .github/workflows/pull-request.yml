name: Pull request

on:
  pull_request:

permissions:
  contents: read

jobs:
  mock:
    name: Checks, and a sweep on the mock
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: .ci/run
      - name: Install the ttnn to sweep
        # The checks above ran on the version that constraints.txt pins.
        if: vars.TTNN != ''
        env:
          TTNN: ${{ vars.TTNN }}
        run: .venv/bin/pip install --quiet --upgrade "$TTNN"
      - run: .venv/bin/sweep run --suite smoke,negative,regressions,sharded --target mock
      - name: Report
        if: ${{ !cancelled() && hashFiles('results/results.db') != '' }}
        run: |
          .venv/bin/sweep report --html report/index.html --junit report/junit.xml --markdown report/summary.md
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          if-no-files-found: ignore
