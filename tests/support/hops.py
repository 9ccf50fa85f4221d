"""Real nginx and HAProxy, to put on either side of the proxy."""

from tests.support.processes import Process, accepts, free_port, need


class _Hop(Process):
    def ready(self):
        self.wait_until(lambda: accepts(self.port))


class HaProxy(_Hop):
    """Its defaults buffer. `option http-no-delay` is the fix."""

    def __init__(self, folder, upstream_port, options=""):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        config = folder.with_suffix(".cfg")
        config.write_text(
            f"defaults\n mode http\n timeout connect 5s\n timeout client 2m\n timeout server 2m\n {options}\n"
            f"listen hop\n bind 127.0.0.1:{self.port}\n server upstream 127.0.0.1:{upstream_port}\n"
        )
        super().__init__(folder, [need("haproxy"), "-db", "-f", config])


class Nginx(_Hop):
    """`tls` is the path of a PEM file with a key and its certificate."""

    def __init__(self, folder, upstream_port, directives="", tls=None):
        self.port = free_port()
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
