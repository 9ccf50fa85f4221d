"""The default timeouts of common products. The length of a timeout suggests which product set it."""

from typing import Literal, NamedTuple


class DefaultTimeout(NamedTuple):
    seconds: float
    name: str  # follows "For"
    counts: Literal["age", "silence", "head"]  # the whole request, any silence, or the wait for headers
    fix: str  # a clause, to follow the name
    in_sdk: bool = False  # a client library has it, so it is unlikely to be upstream of this proxy


_RAISE = "raise it"
_STREAM = "stream the answer or send a keep-alive, because the timeout cannot be raised"

DEFAULTS = (  # by length, and for each length the commonest first
    DefaultTimeout(5, "httpx's read timeout", "silence", "pass a longer `timeout`", in_sdk=True),
    DefaultTimeout(10, "OkHttp's `readTimeout`", "silence", _RAISE, in_sdk=True),
    DefaultTimeout(15, "Envoy's route timeout", "age", "set `timeout: 0s` on the route"),
    DefaultTimeout(20, "Azure Application Gateway's request time-out", "head", _RAISE),
    DefaultTimeout(29, "AWS API Gateway's integration timeout", "age", "raise `timeoutInMillis`"),
    DefaultTimeout(30, "Google Cloud's load balancer", "age", "raise the backend service's `timeoutSec`"),
    DefaultTimeout(30, "OpenShift's router", "silence", "raise `haproxy.router.openshift.io/timeout`"),
    DefaultTimeout(30, "gunicorn's `--timeout`, with sync workers", "age", _RAISE),
    DefaultTimeout(30, "CloudFront's origin response timeout", "silence", _RAISE),
    DefaultTimeout(30, "Heroku's router", "head", _STREAM),
    DefaultTimeout(60, "nginx's `proxy_read_timeout`", "silence", _RAISE),
    DefaultTimeout(60, "an AWS load balancer's idle timeout", "silence", _RAISE),
    DefaultTimeout(60, "ingress-nginx's `proxy-read-timeout`", "silence", "raise it with an annotation"),
    DefaultTimeout(60, "Kong's `read_timeout`", "silence", "raise it on the service"),
    DefaultTimeout(60, "boto3's `read_timeout`", "silence", "raise it in the client's `Config`", in_sdk=True),
    DefaultTimeout(100, ".NET's `HttpClient.Timeout`", "head", _RAISE, in_sdk=True),
    DefaultTimeout(125, "Cloudflare's proxy read timeout", "head", "stream the answer"),
    DefaultTimeout(230, "Azure App Service", "head", _STREAM),
    DefaultTimeout(300, "Envoy's `stream_idle_timeout`", "silence", "raise the route's `idle_timeout`"),
    DefaultTimeout(300, "Node's `fetch`", "silence", "raise `headersTimeout` and `bodyTimeout`", in_sdk=True),
    DefaultTimeout(300, "aiohttp's total timeout", "age", "pass a longer `ClientTimeout`", in_sdk=True),
    DefaultTimeout(300, "Cloud Run and Knative", "age", "raise the revision's `timeoutSeconds`"),
    DefaultTimeout(600, "OpenAI's and Anthropic's SDKs", "silence", "pass a longer `timeout`", in_sdk=True),
    DefaultTimeout(600, "LiteLLM's `request_timeout`", "silence", _RAISE),
)
