"""Every command and snippet of the docs."""

import pytest
from pages import follow


@pytest.mark.parametrize("page", ["tutorial", "reports", "welfare", "exports"])
def test_a_page_can_be_followed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow(f"docs/{page}.md") == []
