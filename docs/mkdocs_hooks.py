"""Lays the site out as the repository is, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    *("*.md", "LICENSE", "docs/**/*.md", "docs/*.png", "docs/*.svg", "examples/*.*"),
    *("compiler/onnxkiln/runtime/**/onnxkiln*.h", "compiler/onnxkiln/runtime/model.d.mts"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = (path.relative_to(ROOT) for pattern in PUBLISHED for path in ROOT.glob(pattern))
    place = str(ROOT), config.site_dir, config.use_directory_urls
    return Files([*theme, *(File(str(path), *place) for path in paths)])
