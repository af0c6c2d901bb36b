"""Vertex AI, Bedrock and Azure: the real sign-in libraries, against loopback stand-ins."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.bank import task, write_suite
from support.vendors import Http, call
from support.vendors.anthropic import CONTEXT_BETA, NEW_VERSION
from support.vendors.clouds import HOSTS, Clouds, chunk, frame

from misstep.core.settings import Settings
from misstep.models.endpoint import Endpoint
from misstep.models.providers.clouds import CloudSignIn, _FrameParser
from misstep.runner.dask import _worker_environment

GEMINI, VERTEX_CLAUDE = "vertex/gemini-3.8-flash", "vertex/claude-opus-5-5"
BEDROCK, AZURE = "bedrock/us.anthropic.claude-opus-5-5", "azure/gpt-6"
EACH_CLOUD = pytest.mark.parametrize("model", [GEMINI, BEDROCK, AZURE])
LOOK = call("get_account", account_id="A1")
RUNTIME, MANTLE = "bedrock-runtime.us-west-2.amazonaws.com", "bedrock-mantle.eu-west-1.api.aws"
STREAM_GEMINI = "publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
ARN = "arn:aws:bedrock:us-west-2:1:inference-profile/us.anthropic.claude-opus-5-5-v1:0"


@pytest.fixture(scope="module")
def private_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


@pytest.fixture(autouse=True)
def clouds(vendors, monkeypatch, private_key):
    """Made-up credentials for each cloud, with every search for a machine's own turned off."""
    for name in list(os.environ):
        if re.match("AWS_|AZURE_|GOOGLE_|GCLOUD_|CLOUD_ML_|ANTHROPIC_VERTEX_|MSAL_", name):
            monkeypatch.delenv(name)
    account = {"type": "service_account", "project_id": "of-the-key", "client_email": "a@b.test"}
    account |= {"private_key": private_key, "token_uri": f"{vendors.url}/token"}
    Path("key.json").write_text(json.dumps(account))
    here = Path.cwd()
    for name, value in {
        "NO_GCE_CHECK": "true",
        "CLOUDSDK_CONFIG": here / "gcloud",
        "GOOGLE_APPLICATION_CREDENTIALS": here / "key.json",
        "GOOGLE_CLOUD_LOCATION": "global",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": here / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": here / "aws-credentials",
        "BOTO_CONFIG": here / "boto",
        "AWS_REGION": "us-west-2",
        "AWS_ACCESS_KEY_ID": "AKIAMADEUP",
        "AWS_SECRET_ACCESS_KEY": "secret-of-AKIAMADEUP",
        "AWS_SESSION_TOKEN": "made-up/session+token",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": "client",
        "AZURE_CLIENT_SECRET": "made-up-client-secret",
        "AZURE_OPENAI_ENDPOINT": "https://mine.openai.azure.com/",
        "REQUESTS_CA_BUNDLE": vendors.ca_file,
    }.items():
        monkeypatch.setenv(name, str(value))
    yield Clouds(vendors)
    assert {connect.host for connect in vendors.connects} <= HOSTS


def suite():
    return write_suite([task([LOOK, "ok"], calls=[LOOK], says="ok")])


def passes(cli, model, *flags):
    episode = cli.run(suite(), "--model", model, *flags).only
    assert episode["outcome"] == "passed", episode


def addresses(clouds):
    return {request.host + request.path for request in clouds.asked}


def unset(monkeypatch, *names):
    for name in names:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("model", "variables", "address"),
    [
        (
            GEMINI,
            {},
            f"aiplatform.googleapis.com/v1beta1/projects/of-the-key/locations/global/{STREAM_GEMINI}",
        ),
        (
            GEMINI,
            {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "eu", "CLOUD_ML_REGION": "us"},
            f"aiplatform.eu.rep.googleapis.com/v1beta1/projects/p/locations/eu/{STREAM_GEMINI}",
        ),
        (
            f"{VERTEX_CLAUDE}@20260101",
            {"ANTHROPIC_VERTEX_PROJECT_ID": "q", "CLOUD_ML_REGION": "us-east5"},
            "us-east5-aiplatform.googleapis.com/v1/projects/q/locations/us-east5"
            "/publishers/anthropic/models/claude-opus-5-5@20260101:streamRawPredict",
        ),
        (BEDROCK, {}, f"{RUNTIME}/model/us.anthropic.claude-opus-5-5/invoke-with-response-stream"),
        (
            f"bedrock/{ARN}",
            {},
            f"{RUNTIME}/model/{ARN.replace('/', '%2F')}/invoke-with-response-stream",
        ),
        ("bedrock/us.openai.gpt-6", {}, f"{RUNTIME}/openai/v1/responses"),
        ("bedrock/qwen.qwen3", {}, f"{RUNTIME}/openai/v1/chat/completions"),
        (AZURE, {}, "mine.openai.azure.com/openai/v1/responses"),
        *(
            (
                AZURE,
                {"AZURE_OPENAI_ENDPOINT": f"https://mine.openai.azure.com/openai/{rest}"},
                "mine.openai.azure.com/openai/v1/responses",
            )
            for rest in ("v1/", "deployments/d/chat/completions?api-version=2025-01-01-preview")
        ),
    ],
)
def test_an_episode_at_the_clouds_own_address(
    cli, clouds, vendors, monkeypatch, model, variables, address
):
    vendors.models["qwen3"] = vendors.models["gpt-4.1"]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    passes(cli, model, "--header", "x-team=blue")
    assert (addresses(clouds), vendors.refused) == ({address}, [])
    assert [request.headers["x-team"] for request in clouds.asked] == ["blue", "blue"]


@pytest.mark.parametrize(
    ("model", "version"), [(VERTEX_CLAUDE, "vertex-2023-10-16"), (BEDROCK, "bedrock-2023-05-31")]
)
def test_claude_gets_the_clouds_version_and_a_cached_prompt(cli, clouds, model, version):
    passes(cli, model)
    body = clouds.asked[-1].body
    assert body["anthropic_version"] == version
    assert body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
    assert json.dumps(body).count("cache_control") == 1


@pytest.mark.parametrize(
    ("model", "ending", "path"),
    [
        (GEMINI, "/v1", "/v1beta1/projects/"),
        (VERTEX_CLAUDE, "/v1", "/v1/projects/"),
        (BEDROCK, "", "/model/"),
        ("bedrock/openai.gpt-6", "/openai/v1", "/openai/v1/responses"),
        (AZURE, "", "/openai/v1/responses"),
    ],
)
def test_a_base_url_replaces_the_host(cli, clouds, vendors, model, ending, path):
    passes(cli, model, "--base-url", f"{vendors.url}/gateway{ending}")
    (address,) = addresses(clouds)
    assert address.startswith(f"127.0.0.1/gateway{path}")


def test_a_wrong_secret_stops_the_run(cli, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    result = cli("run", suite(), "--model", BEDROCK)
    assert (result.status, "the key was refused" in result.out + result.err) == (3, True)


def test_a_signature_is_for_the_endpoints_own_service_and_region(cli, clouds):
    passes(cli, BEDROCK)
    passes(cli, BEDROCK, "--base-url", f"https://{MANTLE}/anthropic")
    usual, mantle = clouds.asked[0], clouds.asked[-1]
    signed = "aws4_request, SignedHeaders=content-type;host;x-amz-date;x-amz-security-token,"
    assert f"/us-west-2/bedrock/{signed}" in usual.headers["authorization"]
    assert f"/eu-west-1/bedrock-mantle/{signed}" in mantle.headers["authorization"]
    assert (mantle.host, mantle.path) == (MANTLE, "/anthropic/v1/messages")


@pytest.mark.parametrize("model", [GEMINI, AZURE])
@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, 1), (60, 2)])
def test_a_token_is_renewed_only_when_it_is_about_to_expire(cli, clouds, model, lifetime, tokens):
    clouds.lifetime = lifetime
    passes(cli, model)
    assert len({request.headers["authorization"] for request in clouds.asked}) == tokens
    assert set(clouds.scopes) == ({"https://ai.azure.com/.default"} if model == AZURE else set())


SHORT_LIVED_KEYS = """
import json, os, time
key = f"ASIA{os.getpid()}"
end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
secret = f"secret-of-{key}"
print(json.dumps(dict(Version=1, AccessKeyId=key, SecretAccessKey=secret, Expiration=end)))
"""


def test_a_profile_gives_the_region_and_credentials_that_are_renewed(cli, clouds, monkeypatch):
    unset(monkeypatch, "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    Path("issue.py").write_text(SHORT_LIVED_KEYS)
    profile = f"[default]\nregion = us-west-2\ncredential_process = '{sys.executable}' issue.py"
    Path("aws-config").write_text(profile)
    passes(cli, BEDROCK)
    assert len({re.search(r"ASIA\d+", r.headers["authorization"])[0] for r in clouds.asked}) == 2


def test_signing_in_does_not_block_other_work():
    async def both():
        released = threading.Event()
        asyncio.get_running_loop().call_soon(released.set)
        return await CloudSignIn(Endpoint("vertex", "m"), "").renew(lambda: released.wait(5))

    assert asyncio.run(both())


@pytest.mark.parametrize(
    ("model", "variable", "header"),
    [
        (BEDROCK, "AWS_BEARER_TOKEN_BEDROCK", ("authorization", "Bearer a-ready-key")),
        (AZURE, "AZURE_OPENAI_API_KEY", ("api-key", "a-ready-key")),
    ],
)
def test_a_key_comes_before_credentials(cli, clouds, monkeypatch, model, variable, header):
    monkeypatch.setenv(variable, "a-ready-key")
    passes(cli, model)
    assert header in clouds.asked[0].headers.items()
    assert clouds.tokens == []


@EACH_CLOUD
@pytest.mark.parametrize("flag", ["--header=Authorization=Bearer ${MINE}", "--api-key-env=MINE"])
def test_the_users_own_token_takes_the_sign_ins_place(cli, clouds, monkeypatch, model, flag):
    monkeypatch.setenv("MINE", "a-ready-key")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    passes(cli, model, flag)
    assert "a-ready-key" in str(clouds.asked[0].headers)
    assert clouds.tokens == []


@EACH_CLOUD
@pytest.mark.parametrize("status", [400, 403])
def test_a_server_that_quotes_the_sign_in_leaks_nothing(cli, clouds, model, status):
    def quoted(request):
        sent = [request.headers.get(name, "") for name in ("authorization", "x-amz-security-token")]
        return Http(status, {"message": f"You sent {sent}"})

    clouds.instead = quoted
    result = cli("run", suite(), "--model", model, "--out", "run.db")
    kept = b"".join(file.read_bytes() for file in Path().glob("run.db*")).decode("latin-1")
    shown = result.out + result.err + cli("export", "run.db").out + kept
    assert "You sent" in shown and "[not stored]" in shown
    assert not re.search("issued-token|made-up|AKIAMADEUP|Signature=[0-9a-f]", shown)


@pytest.mark.parametrize(
    ("model", "name", "value", "advice"),
    [
        (GEMINI, "GOOGLE_CLOUD_LOCATION", "", "set GOOGLE_CLOUD_LOCATION"),
        (GEMINI, "GOOGLE_CLOUD_LOCATION", "a.test/", "not the name of a region"),
        (GEMINI, "GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "made-up"}', "path of a key"),
        (BEDROCK, "AWS_REGION", "", "set AWS_REGION"),
        (BEDROCK, "AWS_ACCESS_KEY_ID", "", "run aws configure"),
        (BEDROCK, "AWS_PROFILE", "absent", "(absent) could not be found"),
        (AZURE, "AZURE_OPENAI_ENDPOINT", "", "set AZURE_OPENAI_ENDPOINT or give --base-url"),
        (AZURE, "AZURE_CLIENT_SECRET", None, "run az login, or set AZURE_OPENAI_API_KEY"),
    ],
)
def test_what_is_missing_is_named(cli, clouds, monkeypatch, model, name, value, advice):
    unset(monkeypatch, name) if value is None else monkeypatch.setenv(name, value)
    message = cli.refused("run", suite(), "--model", model)
    assert advice in " ".join(message.split())
    assert ("made-up" in message, clouds.asked) == (False, [])


def test_a_missing_project_is_named(cli):
    account = json.loads(Path("key.json").read_text())
    Path("key.json").write_text(json.dumps(account | {"project_id": None}))
    assert "GOOGLE_CLOUD_PROJECT" in cli.refused("run", suite(), "--model", GEMINI)


def test_missing_google_credentials_are_named(monkeypatch):
    unset(monkeypatch, "GOOGLE_APPLICATION_CREDENTIALS")
    # In a new process, since google-auth reads NO_GCE_CHECK only as it is imported.
    command = [sys.executable, "-m", "misstep", "run", suite(), "--model", GEMINI]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, "gcloud auth application-default login" in ran.stderr) == (2, True)


@EACH_CLOUD
def test_a_missing_extra_is_named(cli, monkeypatch, model):
    for module in ("google.auth", "botocore.session", "azure.identity"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install '.[cloud]'" in cli.refused("run", suite(), "--model", model)


def test_no_library_is_imported_until_it_is_used():
    code = "import sys, misstep.cli; from misstep.models.providers import clouds; "
    loaded = subprocess.check_output(
        [sys.executable, "-c", code + "print(*sys.modules)"], text=True
    )
    assert not {"botocore", "google.auth", "azure.identity"} & set(loaded.split())


@pytest.mark.parametrize("model", [GEMINI, AZURE])
def test_a_login_that_is_withdrawn_stops_the_run(cli, clouds, model):
    clouds.lifetime = 60
    refusal = Http(400, {"error": "invalid_grant", "error_description": "Withdrawn."})
    clouds.token_failure = lambda: refusal if clouds.asked else None
    result = cli("run", suite(), "--model", model, "--out", "run.db")
    assert (result.status, "Withdrawn." in result.out + result.err) == (3, True)
    assert "failed" not in [episode["outcome"] for episode in cli.episodes("run.db")]


@pytest.mark.parametrize("model", [GEMINI, AZURE])
def test_an_outage_of_the_token_server_is_tried_again(cli, clouds, monkeypatch, model):
    clouds.lifetime, send, outages = 60, requests.Session.send, [1] * 4

    def unreliable(session, request, **options):
        if clouds.asked and outages and outages.pop():
            raise requests.ConnectionError("no route")
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", unreliable)
    monkeypatch.setattr("misstep.models.http.BACKOFF", (0.0,))
    monkeypatch.setattr("azure.core.pipeline.transport.HttpTransport.sleep", lambda *_: None)
    passes(cli, model)
    assert outages == []


START = chunk({"type": "message_start", "message": {"content": [], "usage": {}}})


@pytest.mark.parametrize(
    "stream",
    [
        START + frame("exception", "throttlingException", {"message": "Slow down."}),
        START + frame("exception", "modelStreamErrorException", {"message": "It broke."}),
        START + START[:-1],
        START[:-1] + b"?",
    ],
    ids=["throttled", "failed", "cut", "damaged"],
)
def test_a_bedrock_stream_that_fails_is_tried_again(cli, clouds, stream):
    clouds.instead = lambda _: Http(200, stream) if len(clouds.asked) == 1 else None
    passes(cli, BEDROCK)
    assert len(clouds.asked) == 3


def test_a_bedrock_event_is_handed_on_with_its_last_byte():
    parser = _FrameParser()
    counts = [len(list(parser.feed(bytes([byte])))) for byte in START * 2]
    assert counts == ([0] * (len(START) - 1) + [1]) * 2


AGENT = f"""
import os, anthropic
client = anthropic.Anthropic(default_headers={{"anthropic-version": "{NEW_VERSION}"}})
asked = dict(model="any", messages=[{{"role": "user", "content": os.environ["MISSTEP_PROMPT"]}}])
try:
    counted = client.beta.messages.count_tokens(**asked).input_tokens > 0
except anthropic.NotFoundError:
    counted = False
own = dict(max_tokens=99, betas=["{CONTEXT_BETA}"], metadata={{"user_id": "mine"}})
with client.beta.messages.stream(**asked, **own) as stream:
    print(stream.get_final_text(), counted)
"""


@pytest.mark.parametrize(("model", "counts"), [(VERTEX_CLAUDE, True), (BEDROCK, False)])
def test_an_outside_agents_own_request_passes_through(cli, clouds, model, counts):
    Path("agent.py").write_text(AGENT)
    tasks = write_suite([task(["ok"], says=f"ok {counts}")])
    agent = f"command:'{sys.executable}' agent.py"
    assert cli.run(tasks, "--model", model, "--agent", agent).outcomes == ["passed"]
    body, headers = clouds.asked[-1].body, clouds.asked[-1].headers
    assert (body["metadata"], body["anthropic_version"]) == ({"user_id": "mine"}, NEW_VERSION)
    assert CONTEXT_BETA in (body.get("anthropic_beta") or headers["anthropic-beta"])


def test_workers_get_a_clouds_keys_only_when_asked_and_needed():
    def sent(**settings):
        return _worker_environment(Settings(**settings)).keys()

    keys = {
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AZURE_CLIENT_SECRET",
    }
    models = {"model": BEDROCK, "user_model": GEMINI, "judge_model": AZURE}
    assert {"AWS_REGION", "GOOGLE_CLOUD_LOCATION", "AZURE_OPENAI_ENDPOINT"} <= sent(**models)
    assert keys <= sent(**models, send_keys=True)
    assert keys.isdisjoint({*sent(**models), *sent(model="openai/gpt-6", send_keys=True)})
