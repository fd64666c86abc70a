# The manual as a site. `make site` builds it into paper/manual, beside the board.
site_name: truepatch
site_dir: paper/manual
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2} # the highlighter would come from elsewhere
markdown_extensions: [{toc: {permalink: true}}]
extra_css: [tables.css]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
  nav: {not_found: info} # the board lies outside the manual
nav:
  - index.md
  - tutorial.md
  - The leaderboard: ../index.html
  - Guides:
      - guides/write-a-method.md
      - guides/evaluate.md
      - guides/paper.md
      - guides/submit.md
      - guides/planted.md
      - guides/own-pairs.md
      - guides/patch.md
      - guides/verify.md
      - guides/greater-than.md
      - guides/directions.md
      - guides/notebooks.md
      - guides/suites.md
  - Results:
      - results/benchmark.md
      - results/failures.md
      - results/planted.md
      - results/published-circuit.md
      - results/scores.md
      - results/elsewhere.md
      - results/directions.md
      - results/performance.md
  - Reference:
      - reference/scores.md
      - reference/tasks.md
      - reference/methods.md
      - reference/files.md
      - reference/api.md
      - reference/glossary.md
  - Contributing:
      - contributing/index.md
      - contributing/architecture.md
