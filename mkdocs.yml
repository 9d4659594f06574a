site_name: tinyfn
site_description: JAX's programming model on a compiler small enough to read
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [tools/docs_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site loads nothing from another host.
  features: [content.code.copy, navigation.footer, navigation.prune, navigation.tabs, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"/]+|\.(?!\d)' # So that `scan` finds `lax.scan`.

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start:
      - Home: index.md
      - tutorial.md
      - from-jax.md
      - installing.md
      - examples.md
      - Changelog: repository/CHANGELOG.md
  - Guides:
      - transforms.md
      - library.md
      - dynamic-shapes.md
      - checkpoints.md
      - tools.md
      - reliability.md
      - settings.md
      - gpus.md
      - sharding.md
      - onnx.md
      - export.md
      - sparse.md
      - experimental.md
  - Beside JAX:
      - libraries.md
      - differences.md
      - coverage.md
      - accuracy.md
      - performance.md
  - The compiler:
      - architecture.md
      - extending.md
  - Reference: # tools/docs_hooks.py adds a page for each public module.
      - All modules: reference.md
