"""Finds in the built site what a strict build lets by.

That is a page outside the navigation, and a dead link to anything but a page or an image.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote


def faults(site: Path) -> Iterator[str]:
    home = (site / "index.html").read_text(encoding="utf-8")
    navigation = re.findall(r'<a href="(?:\./)?([^"]+)" class="md-nav__link', home)
    for page in sorted(set(site.glob("*.html")) - {site / "404.html"}):
        if page.name not in navigation:
            yield f"{page.stem}.md is missing from the nav of mkdocs.yml"
        links = re.findall(r'<a [^>]*href="([^"#:]+)["#]', page.read_text(encoding="utf-8"))
        for link in sorted(set(links)):
            target = (site / unquote(link)).resolve()
            if not (target.exists() and target.is_relative_to(site)):
                yield f"{page.stem}.md links to {link}, which is not in the site"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path("site").resolve())) or None)
