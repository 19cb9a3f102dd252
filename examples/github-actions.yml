# Copy to .github/workflows/models.yml, with models.txt and policy.toml at the repo's root.
# Set the variable MODELVET_HUB_SOURCE to where you install from: a wheel, or git+URL@COMMIT.
# The update job needs Actions to be allowed to create pull requests, in the repo's settings.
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

  update: # once a week, a pull request that moves modelvet.lock on and says what changed
    if: ${{ github.event_name == 'schedule' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    env:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      MODELVET_HUB_SOURCE: ${{ vars.MODELVET_HUB_SOURCE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$MODELVET_HUB_SOURCE"
      # A repo that does not pass keeps its pins and is named in the review. The others go on.
      - run: modelvet-hub lock -r models.txt --policy policy.toml --prune --format markdown > review.md || echo $? > status
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cat review.md >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$(git status --porcelain modelvet.lock)" ]; then
            git switch -c model-updates
            git add modelvet.lock
            git -c user.name=modelvet-hub -c user.email=modelvet-hub@example.invalid commit -m "Update the pinned models"
            git push --force origin model-updates
            if [ -n "$(gh pr list --head model-updates --json number --jq '.[].number')" ]; then
              gh pr edit model-updates --body-file review.md
            else
              gh pr create --head model-updates --title "Update the pinned models" --body-file review.md
            fi
          fi
          test ! -e status
