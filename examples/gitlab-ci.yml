# Add to .gitlab-ci.yml, with models.txt and policy.toml at the repo's root.
# Set the variable MODELVET_HUB_SOURCE to where you install from: a wheel, or git+URL@COMMIT.
audit-models:
  image: python:3.12
  parallel: 2
  variables:
    HF_ASSETS_CACHE: $CI_PROJECT_DIR/.hf-assets
  cache: # unchanged repos are then not read again
    key: modelvet-$CI_NODE_INDEX
    paths: [.hf-assets]
    when: always
  script:
    - pip install "$MODELVET_HUB_SOURCE"
    - modelvet-hub audit -r models.txt --policy policy.toml --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --format junit --output models.xml
  artifacts:
    when: always
    reports:
      junit: models.xml
