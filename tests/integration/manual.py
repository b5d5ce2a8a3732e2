"""The manual's fenced examples."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(language):
    """By names such as "python_2", which is that page's second in this language."""
    found, counts = {}, Counter()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S):
            counts[page] += 1
            found[f"{page.stem.lower()}_{counts[page]}"] = text
    return found
