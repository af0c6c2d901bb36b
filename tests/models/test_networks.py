"""Rate limits, corporate proxies and certificates."""

import asyncio
from types import SimpleNamespace

import pytest
from support.hosted import CLAUDE, ok_suite
from support.model_server import Http, follow_script

from misstep.core.errors import InputError
from misstep.models.endpoint import proxy_for


@pytest.mark.parametrize("status", [429, 503, 529])
def test_retries_outlast_a_minute_of_throttling(cli, server, monkeypatch, status):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    timeless = SimpleNamespace(**vars(asyncio) | {"sleep": sleep})
    monkeypatch.setattr("misstep.models.http.asyncio", timeless)
    server.respond = lambda request: Http(status) if sum(waits) < 65 else follow_script(request)
    assert cli.run(ok_suite(), *server.flags).outcomes == ["passed"]


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_a_proxy_with_no_scheme_is_used_and_is_not_shown_the_key(
    cli, vendors, monkeypatch, variable
):
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.setenv(variable, vendors.url.replace("http://", "me:secret@"))
    assert cli.run(ok_suite(), "--model", CLAUDE).outcomes == ["passed"]
    (tunnel,) = vendors.connects
    assert ("proxy-authorization" in tunnel.headers, "x-api-key" in tunnel.headers) == (True, False)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("models.example:8443", "https://models.example:8443/v1", True),
        ("models.example:8443", "https://models.example/v1", False),
        ("models.example:443", "https://models.example/v1", True),
        ("a.example, .corp.example", "https://llm.corp.example/v1", True),
        ("*.corp.example", "https://llm.corp.example/v1", True),
        ("corp.example", "https://notcorp.example/v1", False),
        ("192.0.2.0/24", "https://192.0.2.7:8000/v1", True),
        ("192.0.2.0/24", "https://198.51.100.7/v1", False),
        ("2001:db8::/32", "https://[2001:db8::1]/v1", True),
        ("*", "https://models.example/v1", True),
        ("", "https://127.0.0.1:8000/v1", True),
        ("", "https://127.example/v1", False),
    ],
)
def test_no_proxy(vendors, monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == (None if is_direct else vendors.url)


def test_a_socks_proxy_is_refused_by_name(vendors, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", vendors.url.replace("http", "socks5"))
    with pytest.raises(InputError, match=r"HTTPS_PROXY.*SOCKS"):
        proxy_for("https://models.example/v1")


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_once_it_is_named(cli, vendors, monkeypatch, variable):
    monkeypatch.delenv("SSL_CERT_FILE")
    ran = cli.run(ok_suite(), "--model", CLAUDE)
    assert (ran.status, len(vendors.connects), vendors.requests) == (3, 1, [])
    assert "SSL_CERT_FILE" in ran.summary["stopped"]
    monkeypatch.setenv(variable, vendors.ca_file)
    assert cli("resume", ran.path).status == 0
    monkeypatch.setenv(variable, "missing.pem")
    assert variable in cli.refused("run", "bank", "--model", CLAUDE)
