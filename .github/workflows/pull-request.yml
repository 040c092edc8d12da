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

  simulator:
    name: Real kernels on the simulator
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      XDG_CACHE_HOME: ${{ github.workspace }}/.cache
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make install
      - name: Install the ttnn to sweep
        if: vars.TTNN != ''
        env:
          TTNN: ${{ vars.TTNN }}
        run: .venv/bin/pip install --quiet --upgrade "$TTNN"
      - name: Name the versions that the cache is for
        id: versions
        run: |
          .venv/bin/python - >> "$GITHUB_OUTPUT" <<'PYTHON'
          from importlib.metadata import version
          from cclsweep.targets.simulator import RELEASE
          print(f"key=ttnn-{version('ttnn')}-ttsim-{RELEASE}")
          PYTHON
      - name: Keep the compiler and the simulator
        uses: actions/cache@v5
        with:
          key: cclsweep-${{ runner.os }}-${{ steps.versions.outputs.key }}
          path: |
            .cache/cclsweep/sfpi
            .cache/cclsweep/simulators
      - run: .venv/bin/sweep setup --machine p300x2
      - name: Sweep
        # Four Blackholes are quick to simulate, and make a ring. Each pull request has a sample of its own.
        env:
          SEED: ${{ github.event.pull_request.number }}
        run: |
          .venv/bin/sweep run --suite smoke --target ttsim --machine p300x2 \
            --sample 24 --seed "$SEED" --jobs "$(nproc)"
      - name: Report
        if: ${{ !cancelled() && hashFiles('results/results.db') != '' }}
        run: |
          .venv/bin/sweep report --html report/index.html --junit report/junit.xml --markdown report/summary.md
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: simulator-report
          path: report
          if-no-files-found: ignore
