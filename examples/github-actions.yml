# Copy to .github/workflows/models.yml, with models.txt and policy.toml at the repo's root.
# Set the variable MODELVET_HUB_SOURCE to where you install from: a wheel, or git+URL@COMMIT.
name: Models

on:
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read
  security-events: write

jobs:
  audit:
    runs-on: ubuntu-latest
    env:
      HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated repos, and a higher rate limit
      MODELVET_HUB_SOURCE: ${{ vars.MODELVET_HUB_SOURCE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$MODELVET_HUB_SOURCE"
      - uses: actions/cache@v4 # unchanged repos are then not read again
        with:
          path: ~/.cache/huggingface/assets/modelvet-hub
          key: modelvet-${{ github.run_id }}
          restore-keys: modelvet-
      - run: modelvet-hub audit -r models.txt --policy policy.toml --format sarif --output models.sarif
      - if: ${{ !cancelled() }}
        run: modelvet-hub audit -r models.txt --policy policy.toml --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() && hashFiles('models.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: models.sarif
