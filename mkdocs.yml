site_name: onnxkiln
site_dir: build/site
hooks: [docs/mkdocs_hooks.py]
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false # it would load from another host

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - README.md
  - Guides:
      - docs/guides/pytorch.md
      - docs/guides/shape-errors.md
      - docs/guides/faster.md
      - docs/guides/onnxruntime.md
      - docs/guides/ci.md
      - docs/guides/team.md
  - Compiling:
      - docs/models.md
      - docs/precision.md
      - docs/operator-notes.md
      - docs/custom-operators.md
      - docs/platforms.md
      - docs/weights.md
      - docs/onnxruntime.md
      - docs/ir.md
      - docs/onnx-mlir.md
      - docs/performance.md
  - Serving:
      - docs/service.md
      - docs/ui.md
      - docs/trust.md
      - docs/deploy.md
      - docs/upgrading.md
  - Reference:
      - docs/reference/options.md
      - docs/reference/cli.md
      - docs/reference/python.md
      - docs/reference/c.md
      - docs/reference/http.md
      - docs/reference/settings.md
      - docs/reference/diagnostics.md
      - docs/reference/operators.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
