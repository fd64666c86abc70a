# A submission is only data here: truepatch is installed from the base branch, and nothing of the pull request is run.
name: Review submissions
on:
  pull_request:
    paths: ["records/submissions/**"]
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          sparse-checkout: records/submissions
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint base/repro/constraints.txt ./base
      - name: Review each new or changed folder
        run: |
          shopt -s nullglob dotglob
          status=0
          refuse() { printf '%q %s\n' "$1" "$2" >&2; status=1; }
          for path in proposed/records/submissions/*; do
            [ -d "$path" ] && [ ! -L "$path" ] || refuse "${path#proposed/}" "is not a submission's folder. Remove it."
          done
          for folder in base/records/submissions/*/; do
            diff --recursive --brief "$folder" "proposed/${folder#base/}" >/dev/null 2>&1 ||
              refuse "${folder#base/}" "is removed or changed. A maintainer must see that its authors agree."
          done
          for folder in proposed/records/submissions/*/; do
            if ! diff --recursive --brief "$folder" "base/${folder#proposed/}" >/dev/null 2>&1; then
              truepatch repro review "$folder" --markdown >>"$GITHUB_STEP_SUMMARY" || status=1
            fi
          done
          exit "$status"
