site_name: headrace
use_directory_urls: false  # so that the site can be read from files, too
strict: true
hooks: [tools/mkdocs_hooks.py]  # adds index.md, contributing.md, changelog.md and api/
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing comes from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [style.css]

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]"/]+'  # so that .batch(8) is found by "batch"

markdown_extensions:
  - attr_list
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - speed.md
      - comparison.md
      - Upgrading: changelog.md
  - Feed a model:
      - jobs/pretraining.md
      - jobs/fine-tuning.md
      - jobs/image-classification.md
      - jobs/image-text.md
      - jobs/speech.md
  - Use a trainer:
      - jobs/transformers.md
      - jobs/lightning.md
      - jobs/accelerate.md
      - jobs/plain-loop.md
  - Move here:
      - jobs/from-torchdata.md
      - jobs/from-webdataset.md
      - jobs/from-datasets.md
  - Run a job:
      - jobs/preprocessing.md
      - jobs/inspecting.md
      - jobs/long-runs.md
      - jobs/own-dataset.md
  - Concepts:
      - concepts/pipes.md
      - concepts/order.md
      - concepts/resume.md
      - concepts/shuffle.md
      - concepts/mixing.md
      - concepts/errors.md
  - Reference:
      - reference/files.md
      - reference/formats.md
      - reference/indexes.md
      - reference/cache.md
      - reference/workers.md
      - reference/reports.md
      - reference/command.md
      - reference/datasets.md
      - reference/torchdata.md
      - reference/limits.md
  - Functions and classes:
      - Modules: reference/names.md
      - headrace: api/headrace.md
      - datapipes.iter: api/iter.md
      - datapipes.map: api/map.md
      - datapipes: api/datapipes.md
      - datasets: api/datasets.md
      - resources: api/resources.md
      - dataloader2: api/dataloader2.md
      - accelerate: api/accelerate.md
      - ray: api/ray.md
      - transformers: api/transformers.md
      - testing: api/testing.md
      - compat: api/compat.md
  - Contribute:
      - Contributing: contributing.md
      - Architecture: architecture.md
