import pytest


@pytest.fixture
def vendors(isolated, monkeypatch):
    """Stand-ins at OpenAI's, Anthropic's and Gemini's own addresses, with keys for them."""
    from support.vendors import Vendors  # loads three SDKs, which most tests do not need

    with Vendors() as running:
        running.install(monkeypatch)
        yield running
