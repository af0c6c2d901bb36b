import os

import pytest
from support.browser import browser  # noqa: F401 (a fixture)
from support.claims import claims_reader
from support.cli import Cli
from support.model_server import ModelServer
from support.postgres import database, postgres  # noqa: F401 (fixtures)

from misstep.core import secrets
from misstep.worlds import loader

ON_CI = bool(os.environ.get("CI"))


def pytest_addoption(parser):
    parser.addoption("--model-tests", action="store_true", help="also run real, downloaded models")


def pytest_collection_modifyitems(config, items):
    if not (ON_CI or config.getoption("--model-tests")):
        for item in items:
            if item.get_closest_marker("model"):
                item.add_marker(pytest.mark.skip(reason="needs a real model; pass --model-tests"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_on_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_on_ci((yield))


def _no_skips_on_ci(report):
    if ON_CI and report.skipped:
        report.outcome, report.longrepr = "failed", f"skipped on CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Each test gets its own folder and cache, and no real key, endpoint or database."""
    monkeypatch.chdir(tmp_path)
    secrets.forget()
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL", "DATABASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MISSTEP_MIRROR", "unset")  # not an address, so a stray download is refused
    if not request.node.get_closest_marker("model"):
        monkeypatch.setenv("MISSTEP_CACHE", str(tmp_path / ".cache"))
    yield
    loader.unload_folder(tmp_path)


@pytest.fixture
def cli(capsysbinary):
    return Cli(capsysbinary)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def vendors(isolated, monkeypatch):
    """Stand-ins at OpenAI's, Anthropic's and Gemini's own addresses, with keys for them."""
    from support.vendors import Vendors  # loads three SDKs, which most tests do not need

    with Vendors() as running:
        running.install(monkeypatch)
        yield running


@pytest.fixture
def reading(monkeypatch, server):
    return claims_reader(monkeypatch, server)
