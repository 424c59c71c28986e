# `make docs` builds the manual into site/. The pages are plain Markdown, and neither they nor the theme use the network.
site_name: gnn-ascend
site_description: Train graph neural networks on CPUs and Ascend NPUs
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # A heading gets the same anchor as on a code host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - scripts/site_links.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # the source is only parsed, so the build never imports torch
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_unknown_params: false  # an entry may name several arguments, as in "users, items:"
              warn_missing_types: false
            extensions: [scripts/site_docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/recommendations.md
      - tutorials/node-predictions.md
      - tutorials/atlas.md
      - tutorials/first-model.md
  - How-to guides:
      - Recommendations:
          - how-to/filter-and-cold-start.md
          - how-to/use-an-item-table.md
          - how-to/compare-runs.md
          - how-to/nightly-refits.md
          - how-to/serve-http.md
      - Graphs:
          - how-to/multi-label-and-regression.md
          - how-to/link-prediction.md
          - how-to/heterogeneous-graphs.md
          - how-to/whole-graphs.md
          - how-to/pyg-and-dgl-data.md
      - Training:
          - how-to/use-tensorboard-and-resume.md
          - how-to/sweeps.md
          - how-to/large-files.md
          - how-to/several-devices.md
          - how-to/set-up-an-npu.md
          - how-to/troubleshooting.md
      - Your own code:
          - how-to/customise-a-model.md
          - how-to/write-a-dataset.md
          - how-to/write-a-problem.md
          - how-to/dgl-and-pyg.md
  - Reference:
      - reference/settings.md
      - reference/configuration.md
      - reference/data.md
      - reference/graphs.md
      - reference/models.md
      - reference/runs.md
      - reference/serving.md
      - reference/extending.md
      - reference/operators.md
      - reference/ascend.md
      - reference/benchmarks.md
      - Python API:
          - reference/api/trainer.md
          - reference/api/model-bases.md
          - reference/api/models.md
          - reference/api/data.md
          - reference/api/problems.md
          - reference/api/operators.md
  - Internals:
      - internals/architecture.md
      - internals/kernels.md
      - internals/cycle-model.md
      - internals/what-the-tests-prove.md
      - internals/sharding.md
