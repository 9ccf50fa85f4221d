"""Recognise an answer of upstream's that refuses a request only because it came through this proxy."""

import re

from tokengap.config.settings import Settings
from tokengap.core.tls import Tls
from tokengap.http import failures, headers
from tokengap.http.heads import Request, Response
from tokengap.model.terms import SetupFault

STATUSES = (400, 403)
_AWS_SIGNATURE_ERROR = re.compile("signature", re.IGNORECASE)  # InvalidSignatureException, and the like
# nginx finishes the handshake without a good certificate, and then sends a page of its own.
_NGINX_PAGE = re.compile(rb"<html>\s*<head><title>400 (No required|The) SSL certificate")


def recognise(
    request: Request, response: Response, body_start: bytes, tls: Tls | None, settings: Settings
) -> tuple[SetupFault, str] | None:
    """Return the fault, and a sentence for the record. The answer's status is one of STATUSES."""
    if response.status == 403 and _broke_signature(request, response, settings):
        return (
            SetupFault.SIGNED_HOST,
            "upstream refused a request that was signed with SigV4, after the proxy replaced its Host header",
        )
    if response.status == 400 and tls and tls.certificate_asked and _NGINX_PAGE.match(body_start):
        return SetupFault.CLIENT_CERTIFICATE, failures.certificate_refused(settings).message
    return None


def _broke_signature(request: Request, response: Response, settings: Settings) -> bool:
    signed = request.text(b"authorization").startswith("AWS4-") or b"X-Amz-Signature=" in request.target
    replaced = headers.upstream_host(request, settings) != request.values.get(b"host")
    error = response.text(b"x-amzn-errortype")
    return signed and replaced and (not error or bool(_AWS_SIGNATURE_ERROR.search(error)))
