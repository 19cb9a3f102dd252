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

# A merge request that moves modelvet.lock on and says what changed. Add a weekly pipeline schedule,
# and set UPDATE_TOKEN to a project access token with the scopes api and write_repository.
update-models:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - pip install "$MODELVET_HUB_SOURCE"
    # A repo that does not pass keeps its pins and is named in the review. The others go on.
    - modelvet-hub lock -r models.txt --policy policy.toml --prune --format markdown > review.md || echo $? > status
    - |
      if [ -n "$(git status --porcelain modelvet.lock)" ]; then
        git add modelvet.lock
        git -c user.name=modelvet-hub -c user.email=modelvet-hub@example.invalid commit -m "Update the pinned models"
        git push --force "https://token:$UPDATE_TOKEN@$CI_SERVER_HOST/$CI_PROJECT_PATH.git" HEAD:refs/heads/model-updates
        api() { curl -sS --fail --header "PRIVATE-TOKEN: $UPDATE_TOKEN" "$@"; }
        requests="$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests"
        open=$(api "$requests?state=opened&source_branch=model-updates" | python -c 'import json, sys; print(*(each["iid"] for each in json.load(sys.stdin)[:1]))')
        if [ -n "$open" ]; then
          api --request PUT "$requests/$open" --data-urlencode description@review.md
        else
          api "$requests" --data source_branch=model-updates --data-urlencode "target_branch=$CI_DEFAULT_BRANCH" --data-urlencode "title=Update the pinned models" --data-urlencode description@review.md
        fi
      fi
    - test ! -e status
  artifacts:
    when: always
    paths: [review.md]
