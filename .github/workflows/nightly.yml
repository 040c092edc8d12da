# docs/workflow.md explains each job, what a re-run does, and what the runners and the repository need.
# .github/scripts/nightly.py knows the names of the jobs, of the artifacts and of four steps.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      ttnn:
        description: The ttnn to test, as pip takes it. By default the repository's variable TTNN, or the latest release.
        required: false

permissions:
  contents: read
  actions: read

concurrency: nightly

jobs:
  shard:
    name: shard-${{ matrix.shard }}
    runs-on: [self-hosted, t3000]
    timeout-minutes: 450
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - run: make install
      - name: Get this shard's earlier attempt, or else the history by which the budget orders its work
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ matrix.shard }}
        run: .venv/bin/python .github/scripts/nightly.py shard "$NUMBER"
      - name: Install what tt-triage needs
        # If this fails, a hang leaves less evidence. tt-exalens pins its own PyYAML and more, so it gets no constraints.
        continue-on-error: true
        run: .venv/bin/pip install --quiet --editable '.[triage]'
      - name: Install the ttnn to test
        env:
          TTNN: ${{ inputs.ttnn || vars.TTNN || 'ttnn' }}
        run: .venv/bin/pip install --quiet --upgrade "$TTNN"
      - name: Install the reset tool
        # It pins a tt-umd, which need not be tt-triage's. So it has its own environment, whose python stays off PATH.
        # If this fails, the host's own tt-smi is used.
        continue-on-error: true
        env:
          TT_SMI: ${{ vars.TT_SMI || 'tt-smi' }}
        run: |
          tool="$RUNNER_TEMP/tt-smi"
          .venv/bin/python -m venv --clear "$tool"
          "$tool/bin/pip" install --quiet "$TT_SMI"
          "$tool/bin/tt-smi" --version
          mkdir "$tool/on-path"
          ln -s "$tool/bin/tt-smi" "$tool/on-path/"
          echo "$tool/on-path" >> "$GITHUB_PATH"
      - name: Get the kernel compiler that this ttnn is made for
        # If this fails, the sweep still runs, and says which compiler it had.
        continue-on-error: true
        run: .venv/bin/sweep setup --compiler
      - name: Check the host
        # The sweep itself stops if the compiler or the cards are missing, and records that under tonight's tag.
        run: .venv/bin/sweep doctor
      - name: Sweep
        id: sweep
        # Less than the job's, so that there is time to keep the results.
        timeout-minutes: 400
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Failures are judged after the merge. Only an unfinished shard fails here, so that a re-run resumes it.
        run: |
          .venv/bin/sweep run --target hardware --perf --keep-cache --budget 6h \
            --shard "$SHARD" --tag "$GITHUB_RUN_ID" --resume || test $? = 1
      - name: Keep the results
        if: always() && steps.sweep.outcome != 'skipped'
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}-${{ github.run_attempt }}
          path: results/results.db*
          if-no-files-found: error
          # A run can be re-run for 30 days.
          retention-days: 31

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make install
      - name: Get the history and the shards
        id: artifacts
        env:
          GH_TOKEN: ${{ github.token }}
        run: .venv/bin/python .github/scripts/nightly.py report
      - name: Merge
        # A missing shard is reported, and fails the last step.
        run: |
          mkdir -p shards
          find shards -name results.db -print0 | sort -z | xargs -0 -r sh -c '.venv/bin/sweep merge "$@" || test $? = 3' merge
          .venv/bin/sweep prune --keep 30
      - name: Report
        env:
          RUNNER_LABEL: ${{ vars.RUNNER_LABEL }}
        run: |
          .venv/bin/sweep report --tag "$GITHUB_RUN_ID" \
            --html site/index.html --junit site/junit.xml --markdown site/summary.md --oprun oprun
          cat site/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the history
        # A first night on which nothing ran has none. It lasts as long as the repository lets an artifact.
        if: hashFiles('results/results.db') != ''
        uses: actions/upload-artifact@v7
        with:
          name: history-${{ github.run_attempt }}
          path: results/results.db
      - name: Keep the Superset file
        uses: actions/upload-artifact@v7
        with:
          name: oprun-${{ github.run_attempt }}
          path: oprun
      - name: Keep the page
        uses: actions/upload-pages-artifact@v5
        with:
          name: site-${{ github.run_attempt }}
          path: site
          # By default a page lasts for one day, and `publish` can be re-run for 30.
          retention-days: 31
      - name: Verdict
        # Only tonight's tag counts, so a night on which nothing ran is red.
        env:
          SHARDS: ${{ needs.shard.result }}
          LOST: ${{ steps.artifacts.outputs.lost }}
        run: |
          if [ -n "$LOST" ]; then
            echo "::error::$LOST This night cannot be completed. Start a new run of the workflow."
          fi
          .venv/bin/sweep report --tag "$GITHUB_RUN_ID" --check
          test "$SHARDS" = success
          test -z "$LOST"

  publish:
    needs: report
    # Each branch has its own history, and there is one site. A schedule runs on the default branch.
    if: ${{ !cancelled() && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      actions: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - name: Choose the page
        id: choice
        env:
          GH_TOKEN: ${{ github.token }}
        run: python3 .github/scripts/nightly.py publish
      - name: Deploy
        id: deploy
        if: steps.choice.outputs.page != ''
        uses: actions/deploy-pages@v5
        with:
          artifact_name: ${{ steps.choice.outputs.page }}
