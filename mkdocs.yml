site_name: gllvmjax
strict: true
use_directory_urls: false # so that the site works from a folder too
hooks: [docs/site/pages.py]
watch: [README.md, CHANGELOG.md, vignettes, src]
validation:
  links: { anchors: warn, unrecognized_links: warn }
  nav: { omitted_files: warn }
theme:
  name: readthedocs
  highlightjs: false # it would come from the network
  navigation_depth: 3
extra_css: [docs/site/manual.css]
markdown_extensions:
  - pymdownx.highlight: { noclasses: true, pygments_style: friendly }
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
