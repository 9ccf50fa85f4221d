"""boto3 through the proxy, to a stand-in for Bedrock that verifies SigV4 signatures."""

import hashlib
import hmac
import json
import re
from urllib.parse import quote

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.processes import ROOT, Proxy, run
from tests.support.sockets import ask, post

SECRET, API_KEY = "made-up-secret", "made-up-key"
ANSWER = {"output": {"message": {"role": "assistant", "content": [{"text": "ok"}]}}, "stopReason": "end_turn"}
QUESTION = {"modelId": "demo.model-v1:0", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}


def is_signed(request):
    found = re.search(
        r"Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        request.header(b"authorization").decode(),
    )
    scope, names, signature = found.groups()
    method, path, _ = request.line.decode().split()
    signed = "".join(f"{name}:{request.header(name.encode()).decode()}\n" for name in names.split(";"))
    canonical = "\n".join([method, quote(path), "", signed, names, hashlib.sha256(request.body).hexdigest()])
    digest, key = hashlib.sha256(canonical.encode()).hexdigest(), f"AWS4{SECRET}".encode()
    for part in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{request.header(b'x-amz-date').decode()}\n{scope}\n{digest}",
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def reply(status, body, error=None):
    named, body = f"x-amzn-ErrorType: {error}\r\n" * bool(error), json.dumps(body)
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\n{named}Content-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


@pytest.fixture
def bedrock(upstream, monkeypatch):
    def script(peer):
        request = peer.message()
        right = request.header(b"authorization") == f"Bearer {API_KEY}".encode() or is_signed(request)
        peer.send(reply(200, ANSWER) if right else reply(403, {"message": "no"}, "InvalidSignatureException"))

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    upstream.script = script
    return upstream


def client_for(url):
    session = boto3.Session("MADEUP", SECRET, region_name="us-east-1")
    return session.client("bedrock-runtime", endpoint_url=url, config=Config(proxies={}))


def test_the_replaced_host_is_named_everywhere_and_the_key_is_not_blamed(start, bedrock):
    assert client_for(bedrock.url).converse(**QUESTION)["stopReason"] == "end_turn"
    proxy = start(Proxy, bedrock.url)
    with pytest.raises(ClientError, match="InvalidSignatureException"):
        client_for(proxy.url).converse(**QUESTION)
    record = proxy.record()
    assert (record["status"], record["setup_fault"]) == (403, "signed_host")
    shown = run("show", record["id"], "--log", proxy.log).stdout
    for text in (proxy.summary()["findings"][0]["advice"], shown, proxy.stderr):
        assert "SigV4" in text
        assert "Check that the API key" not in text


def test_the_way_that_the_docs_give_works(relay, bedrock):
    proxy = relay(bedrock.url)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    example = example.replace("http://localhost:8470", f"http://127.0.0.1:{proxy.port}")
    example = re.sub(r"boto3\.client\(.*\)", "client", example)
    exec(example, {"client": (client := client_for(bedrock.url))})
    assert client.converse(**QUESTION)["stopReason"] == "end_turn"
    assert (proxy.record()["status"], proxy.record()["model"]) == (200, QUESTION["modelId"])


def test_an_api_key_works_over_tls(relay, bedrock, certificates, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", API_KEY)
    url = f"https://127.0.0.1:{relay(bedrock.url, f'--tls-cert={certificates.server}').port}"
    client = boto3.Session(region_name="us-east-1").client(
        "bedrock-runtime", endpoint_url=url, verify=certificates.ca, config=Config(proxies={})
    )
    assert client.converse(**QUESTION)["stopReason"] == "end_turn"


@pytest.mark.parametrize(
    ("authorization", "error", "flags"),
    [
        (b"AWS4-HMAC-SHA256 x", "AccessDeniedException", []),
        (b"AWS4-HMAC-SHA256 x", "InvalidSignatureException", ["--preserve-host"]),
        (b"Bearer x", None, []),
    ],
    ids=["no permission", "Host was kept", "not signed"],
)
def test_another_403_is_not_put_down_to_the_host(relay, upstream, authorization, error, flags):
    upstream.answer(reply(403, {}, error))
    proxy = relay(upstream.url, *flags)
    response = ask(proxy, post(headers=b"Authorization: %b\r\n" % authorization))
    assert "setup_fault" not in proxy.record(response.id)
