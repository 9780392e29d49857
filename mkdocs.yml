site_name: hmmkit
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            heading_level: 3
            inherited_members: true
            members: false # api.md lists the members that users call
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/finance.md
      - guides/movement.md
      - guides/genomes.md
      - guides/speech-and-text.md
      - guides/kinetics.md
      - migrating.md
  - Manual:
      - models.md
      - data.md
      - families.md
      - chains.md
      - regression.md
      - fitting.md
      - uncertainty.md
      - posteriors.md
      - live.md
      - pictures.md
      - programs.md
      - continuous.md
      - scale.md
      - command-line.md
  - Reference:
      - api.md
      - file-format.md
      - architecture.md
  - Benchmarks:
      - benchmarks/core.md
      - benchmarks/features.md
      - benchmarks/interfaces.md
      - benchmarks/fitting.md
      - benchmarks/families.md
      - benchmarks/chains.md
      - benchmarks/regression.md
      - benchmarks/kinetics.md
      - benchmarks/programs.md
      - benchmarks/live.md
      - benchmarks/scale.md
