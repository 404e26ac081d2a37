import re

import pytest

from support import ROOT, python_blocks, run_script


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/python-workers.md",
        "docs/tables.md",
        "docs/episodes.md",
        "docs/reading.md",
        "docs/mixing.md",
        "docs/images.md",
        "docs/shapes.md",
        "docs/devices.md",
        "docs/same-host.md",
        "docs/checkpoints.md",
        "docs/changing-options.md",
    ],
)
def test_the_python_on_a_page_runs_from_top_to_bottom(page, tmp_path):
    code = python_blocks(ROOT / page)
    assert "forebay" in code
    run_script(code, cwd=tmp_path)


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_of_the_manual_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
