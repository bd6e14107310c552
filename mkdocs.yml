# Read by Zensical.
site_name: jaxbandits
site_description: Bandit algorithms, optimal allocations and stopping rules in JAX
strict: true
exclude_docs: hooks/
use_directory_urls: false  # so that the built site opens from a folder

theme:
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [site.css]
extra_javascript: [site.js]

validation: {invalid_links: true, invalid_link_anchors: true}

markdown_extensions:
  - tables
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # `@pytree` makes the constructors at run time
            extensions: [docs/hooks/docstrings.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            line_length: 88

nav:
  - Home: index.md
  - Tutorials:
      - tutorial-sweep.md
      - tutorial-allocations.md
      - tutorial-threshold.md
      - tutorial-constraints.md
      - tutorial-model.md
      - tutorial-stopping.md
      - tutorial-scores.md
  - Your own:
      - own-problems.md
      - own-rules.md
  - Reference:
      - algorithms.md
      - goals-and-models.md
      - simulation.md
      - sweeps.md
      - allocations.md
      - thresholds.md
      - tuning.md
      - experiments.md
      - command-line.md
      - limits.md
      - glossary.md
      - api.md
  - Evidence:
      - reproductions.md
      - performance.md
      - proofs.md
  - Project:
      - release-notes.md
      - contributing.md
      - architecture.md
