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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: .ci/run
      - run: .venv/bin/sweep run --suite smoke,negative,regressions,sharded --target mock
      - name: Report
        if: ${{ !cancelled() && hashFiles('results/results.db') != '' }}
        run: |
          .venv/bin/sweep report --html report/index.html --junit report/junit.xml --markdown report/summary.md
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          if-no-files-found: ignore
