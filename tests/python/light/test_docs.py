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
