site_name: kerasgen
site_dir: build/site
use_directory_urls: false  # So that the paths in <audio> tags hold.
theme: {name: readthedocs, highlightjs: false}
hooks: [scripts/docs_hooks.py, scripts/docs_browser.py]
markdown_extensions: [pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
validation:
  anchors: warn
not_in_nav: zoo/
extra_css: [site.css]
nav:
  - index.md
  - choosing.md
  - gallery.md
  - browser.md
  - Tutorials:
      - tutorials/diffwave.md
      - tutorials/ddpm.md
      - tutorials/upsampling.md
      - tutorials/signals.md
      - tutorials/pixel.md
      - tutorials/vqvae.md
  - Families: [diffwave.md, diffwave_generators.md, ddpm.md, conditions.md, pixel.md, vqvae.md, latent.md]
  - Training: [runs.md, training.md, scaling.md, extending.md]
  - Sharing: [presets.md, formats.md, export.md, publishing.md]
  - Reference: [reference.md, cli.md, benchmarks.md, architecture.md, CHANGELOG.md]
