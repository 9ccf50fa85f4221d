# Any Debian or Ubuntu image with python3 (3.11 or later) and its venv module will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# For the compiled core. Only a Python that came from Debian lacks its headers.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    $(test -x /usr/bin/python3 && echo python3-dev)
WORKDIR /src
COPY pyproject.toml setup.py constraints.txt README.md ./
COPY proxy proxy
RUN python3 -m venv /opt/tokengap \
 && /opt/tokengap/bin/pip install --no-cache-dir --constraint constraints.txt '.[compression,otel]' \
 && /opt/tokengap/bin/python -c 'import tokengap.core.native, tokengap.timing._bulk' \
 && /opt/tokengap/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/tokengap /opt/tokengap
ENV PATH=/opt/tokengap/bin:/usr/local/bin:/usr/bin:/bin \
    TOKENGAP_LISTEN=:8470 \
    TOKENGAP_ADMIN_LISTEN=:9470
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8470 9470
# To move the admin port, set the variable and not the flag: the check reads it too.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python3", "-S", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['TOKENGAP_ADMIN_LISTEN'].split(':')[-1]), timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
# No shell in between: SIGTERM must reach the supervisor, which drains the workers and reaps them.
ENTRYPOINT ["tokengap"]
CMD ["serve"]
