site_name: pointbox
site_description: Fast, exact geometry operators for 3D models, in pure Python
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.tabs]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_overloads: false

nav:
  - Guide:
      - Start: index.md
      - guide/model.md
      - guide/recipes.md
      - guide/commands.md
      - guide/scoring.md
      - guide/deploy.md
      - Operators and layers:
          - guide/nn.md
          - guide/sparse.md
          - guide/voxels.md
          - guide/neighbours.md
          - guide/files.md
      - Running:
          - guide/pytorch.md
          - guide/frameworks.md
          - guide/runtime.md
  - Drop-ins:
      - Overview: drop-ins/index.md
      - drop-ins/mmcv.md
      - drop-ins/openpcdet.md
      - drop-ins/open3d.md
      - drop-ins/spconv.md
      - drop-ins/minkowski.md
      - drop-ins/torchsparse.md
      - drop-ins/points.md
      - drop-ins/pyg.md
  - Reference:
      - reference/operators.md
      - reference/api.md
      - reference/nn.md
      - reference/conventions.md
      - reference/glossary.md
      - reference/limits.md
      - reference/models.md
      - reference/support.md
  - Benchmarks:
      - benchmarks/performance.md
      - Points: benchmarks/points.md
      - Boxes: benchmarks/boxes.md
      - Voxels and sparse convolution: benchmarks/voxels.md
      - Models, calls and start-up: benchmarks/system.md
      - Drop-ins: benchmarks/drop-ins.md
      - benchmarks/method.md
  - Internals:
      - internals/layout.md
      - internals/algorithms.md
      - internals/adding-an-operator.md
      - internals/drop-ins.md
