# docs/nightly.md explains each step, and what the runners and the repository need.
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
  history:
    name: Find the last night's history
    runs-on: ubuntu-24.04
    outputs:
      run: ${{ steps.find.outputs.run }}
    steps:
      - id: find
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=history&per_page=100" \
            --jq "[.artifacts[] | select(.expired == false and .workflow_run.head_branch == env.GITHUB_REF_NAME
                   and .workflow_run.head_repository_id == .workflow_run.repository_id)]
                  | max_by(.created_at) | .workflow_run.id // empty")
          echo "run=$run" >> "$GITHUB_OUTPUT"

  shard:
    needs: history
    runs-on: [self-hosted, t3000]
    timeout-minutes: 420
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - run: make install
      - name: Install the ttnn to test
        env:
          TTNN: ${{ inputs.ttnn || vars.TTNN || 'ttnn' }}
        run: .venv/bin/pip install --quiet --upgrade "$TTNN"
      - name: Get the kernel compiler that this ttnn is made for
        # If this fails, the sweep still runs, and says which compiler it had.
        continue-on-error: true
        run: .venv/bin/sweep setup --compiler
      - name: Check the host
        # The sweep itself stops if the compiler or the cards are missing, and records that under tonight's tag.
        run: .venv/bin/sweep doctor
      - name: Take up this shard where an earlier attempt left it
        id: earlier
        if: github.run_attempt > 1
        continue-on-error: true
        uses: actions/download-artifact@v8
        with:
          name: shard-${{ matrix.shard }}
          path: results
      - name: Else start from history, by which the budget orders its work
        if: steps.earlier.outcome != 'success' && needs.history.outputs.run != ''
        uses: actions/download-artifact@v8
        with:
          name: history
          path: results
          run-id: ${{ needs.history.outputs.run }}
          github-token: ${{ github.token }}
      - name: Sweep
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Failures are judged after the merge. Only an unfinished shard fails here, so that a re-run resumes it.
        run: |
          .venv/bin/sweep run --target hardware --perf --keep-cache --budget 6h \
            --shard "$SHARD" --tag "$GITHUB_RUN_ID" --resume || test $? = 1
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: results/results.db*
          overwrite: true

  report:
    needs: [history, shard]
    if: ${{ !cancelled() && needs.history.result == 'success' }}
    runs-on: ubuntu-24.04
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make install
      - if: needs.history.outputs.run != ''
        uses: actions/download-artifact@v8
        with:
          name: history
          path: results
          run-id: ${{ needs.history.outputs.run }}
          github-token: ${{ github.token }}
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        # A missing shard is reported, and fails the last step.
        run: |
          mkdir -p shards
          find shards -name results.db -print0 | sort -z | xargs -0 -r sh -c '.venv/bin/sweep merge "$@" || test $? = 3' merge
          .venv/bin/sweep prune --keep 30
      - name: Report
        run: |
          .venv/bin/sweep report --tag "$GITHUB_RUN_ID" \
            --html site/index.html --junit site/junit.xml --markdown site/summary.md --oprun oprun
          cat site/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: history
          path: results/results.db
          overwrite: true
      - uses: actions/upload-artifact@v7
        with:
          name: oprun
          path: oprun
          overwrite: true
      - id: page
        uses: actions/upload-pages-artifact@v5
        with:
          name: site-${{ github.run_attempt }}
          path: site
      - name: Verdict
        # Only tonight's tag counts, so a night on which nothing ran is red.
        env:
          SHARDS: ${{ needs.shard.result }}
        run: |
          .venv/bin/sweep report --tag "$GITHUB_RUN_ID" --check
          test "$SHARDS" = success

  publish:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.page == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: site-${{ github.run_attempt }}
