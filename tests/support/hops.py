"""Real nginx, HAProxy, Caddy and Traefik, to put on either side of the proxy."""

import json

from tests.support.processes import Process, accepts, free_port, need


class _Hop(Process):
    def ready(self):
        self.wait_until(lambda: accepts(self.port))


class HaProxy(_Hop):
    """Its defaults buffer. `option http-no-delay` is the fix."""

    def __init__(self, folder, upstream_port, options="", port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        config = folder.with_suffix(".cfg")
        config.write_text(
            f"defaults\n mode http\n timeout connect 5s\n timeout client 2m\n timeout server 2m\n {options}\n"
            f"listen hop\n bind 127.0.0.1:{self.port}\n server upstream 127.0.0.1:{upstream_port}\n"
        )
        super().__init__(folder, [need("haproxy"), "-db", "-f", config])


class Nginx(_Hop):
    """`tls` is the path of a PEM file with a key and its certificate."""

    def __init__(self, folder, upstream_port, directives="", tls=None, port=None):
        self.port = port or free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        listen = f" ssl; ssl_certificate {tls}; ssl_certificate_key {tls}" if tls else ""
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        config = folder.with_suffix(".conf")
        config.write_text(
            f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}\n"
            f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{self.port}{listen};\n"
            f"location / {{ proxy_pass http://127.0.0.1:{upstream_port}; {directives} }} }} }}\n"
        )
        super().__init__(folder, [need("nginx"), "-e", "stderr", "-c", config])


class Caddy(_Hop):
    """Its defaults stream. In 2.6, `encode gzip` holds the whole answer."""

    def __init__(self, folder, upstream_port, directives="", port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        config = folder.with_suffix(".caddy")
        config.write_text(
            f"{{\n admin off\n grace_period 1ms\n}}\n"
            f"{self.url} {{\n bind 127.0.0.1\n {directives}\n reverse_proxy 127.0.0.1:{upstream_port}\n}}\n"
        )
        homes = {"XDG_CONFIG_HOME": str(folder), "XDG_DATA_HOME": str(folder)}
        super().__init__(folder, [need("caddy"), "run", "--adapter", "caddyfile", "--config", config], homes)


class Traefik(_Hop):
    """Its defaults stream, and so does `compress`. The middleware `buffering` holds the whole answer."""

    def __init__(self, folder, upstream_port, middleware="", port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        routes = {
            "routers": {"r": {"rule": "PathPrefix(`/`)", "service": "s", "middlewares": middleware.split()}},
            "services": {"s": {"loadBalancer": {"servers": [{"url": f"http://127.0.0.1:{upstream_port}"}]}}},
            "middlewares": {
                "buffering": {"buffering": {"maxRequestBodyBytes": 10**7}},
                "compress": {"compress": {}},
            },
        }
        config = folder.with_suffix(".yml")
        config.write_text(json.dumps({"http": routes}))
        flags = [f"--entrypoints.web.address=127.0.0.1:{self.port}", f"--providers.file.filename={config}"]
        quick = "--entrypoints.web.transport.lifecycle.gracetimeout=1ms"
        super().__init__(folder, [need("traefik"), "--global.checknewversion=false", quick, *flags])
