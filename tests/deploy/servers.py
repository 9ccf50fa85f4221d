"""Real Prometheus, Alertmanager and Kubernetes API servers, on loopback."""

import json
import secrets
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode
from wsgiref.simple_server import make_server

import trustme
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import ROOT, Process, accepts, free_port, get, need


def output(program, *args, stdin=None):
    """Run an outside program, which must succeed."""
    done = subprocess.run([need(program), *map(str, args)], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Traffic(Process):
    """The Compose stack's traffic."""

    def __init__(self, folder, url, *args):
        script = ROOT / "deploy/compose/traffic.py"
        super().__init__(folder, [sys.executable, script, url, "--seconds=170", *args])

    def ready(self):
        pass


@contextmanager
def recorded_vllm():
    """The address of a server that gives two scrapes of a real vLLM in turn, cut to the families in use."""
    scrapes = cycle(sorted(Path(__file__).parent.glob("vllm-*.txt")))

    def metrics(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain; version=0.0.4")])
        return [next(scrapes).read_bytes()]

    with make_server("127.0.0.1", 0, metrics) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


class _Monitor(Process):
    def __init__(self, folder, command):
        self.address = f"127.0.0.1:{free_port()}"
        super().__init__(folder, [*command, f"--web.listen-address={self.address}"])

    def ready(self):
        def answers():
            with suppress(OSError):
                return get(f"http://{self.address}/-/ready")[0] == 200

        self.wait_until(answers)

    def api(self, path, **parameters):
        status, body = get(f"http://{self.address}/api/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)


class Alertmanager(_Monitor):
    def __init__(self, folder, config):
        program = shutil.which("alertmanager") or need("prometheus-alertmanager")
        flags = [f"--config.file={config}", f"--storage.path={folder}", "--cluster.listen-address="]
        super().__init__(folder, [program, *flags])

    def alerts(self, **labels):
        return [alert for alert in self.api("v2/alerts") if labels.items() <= alert["labels"].items()]


class Prometheus(_Monitor):
    def __init__(self, folder, config):
        file = folder.with_suffix(".yml")
        file.write_text(yaml.safe_dump(config))
        flags = [f"--config.file={file}", f"--storage.tsdb.path={folder}/data"]
        flags += ["--enable-feature=exemplar-storage", "--rules.alert.resend-delay=1s"]
        super().__init__(folder, [need("prometheus"), *flags])

    def query(self, expression):
        return self.api("v1/query", query=expression)["data"]["result"]


class Etcd(Process):
    def __init__(self, folder):
        self.port = free_port()
        self.url, peer = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{free_port()}"
        flags = [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
        flags += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        flags += [f"--initial-cluster=default={peer}", f"--data-dir={folder}/data", "--unsafe-no-fsync"]
        super().__init__(folder, [need("etcd"), *flags])

    def ready(self):
        self.wait_until(lambda: accepts(self.port))


class ApiServer(Process):
    """It validates and admits. No controller or kubelet is behind it, so no pod runs."""

    def __init__(self, folder, etcd):
        self.port, token, authority = free_port(), secrets.token_hex(), trustme.CA()
        ca, pem, key, tokens = (folder.with_suffix(end) for end in (".ca", ".pem", ".key", ".csv"))
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        tokens.write_text(f"{token},test,test,system:masters\n")
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(ca)}
        self.kubeconfig = folder.with_suffix(".kubeconfig")
        self.kubeconfig.write_text(
            yaml.safe_dump(
                {
                    "clusters": [{"name": "test", "cluster": cluster}],
                    "users": [{"name": "test", "user": {"token": token}}],
                    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                    "current-context": "test",
                }
            )
        )
        flags = {
            "etcd-servers": etcd.url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "tls-cert-file": pem,
            "tls-private-key-file": pem,
            "token-auth-file": tokens,
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "endpoint-reconciler-type": "none",
        }
        super().__init__(folder, [need("kube-apiserver"), *(f"--{k}={v}" for k, v in flags.items())])

    def ready(self):
        self.wait_until(
            lambda: accepts(self.port) and not self.kubectl("get", "--raw=/readyz").returncode, 120
        )

    def kubectl(self, *args, stdin=None):
        command = [need("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}", *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)
