"""MkDocs hooks. The site has the repository's layout, so that one link serves both. Its menu is from the README."""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_PATTERNS = ("README.md", "CHANGELOG.md", "docs/*.md", "docs/*.png", "docs/site/*.css", "vignettes/*")


def on_config(config):
    rows = re.findall(r"^\| \[(.+?)\]\((.+?\.md)\)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    config.nav = [{"Home": "README.md"}] + [
        {section: [{title: path} for title, path in rows if path.startswith("vignettes") == is_vignette]}
        for section, is_vignette in (("Manual", False), ("Vignettes", True))
    ]


def on_files(files, config):
    paths = [path.relative_to(ROOT).as_posix() for pattern in _PATTERNS for path in ROOT.glob(pattern)]
    pages = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *pages])


def on_page_content(html, **_):
    """In a table a bar is escaped even in code, and only GitHub takes the backslash out again."""
    return re.sub(r"(?s)<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
