name: Publish the leaderboard and the manual
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: pages
jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint repro/constraints.txt . mkdocs
      - name: Write the page, with merged submissions as self-reported rows
        run: |
          mkdir -p records/submissions
          truepatch leaderboard records/submissions --out paper
      - name: Build the manual beside it
        run: mkdocs build
      - uses: actions/upload-pages-artifact@v3
        with:
          path: paper
  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
