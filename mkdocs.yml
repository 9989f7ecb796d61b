site_name: jindex
site_description: NumPy-exact, differentiable, fast indexing for JAX
theme: readthedocs
nav:
  - index.md
  - indexing.md
  - modes.md
  - traced.md
  - tensor.md
  - arange.md
  - tensor-list.md
  - sharding.md
  - porting.md
  - limits.md
  - performance.md
  - api.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            heading_level: 3
            docstring_options:
              warn_unknown_params: false
