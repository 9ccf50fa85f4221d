"""TLS in memory, so that the socket beneath keeps its receive stamps and hides no write buffer."""

import ssl


def server_context(cert: str, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key, password="")  # without a password, OpenSSL would prompt for one
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    return context


def client_context(ca: str | None, *, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    return context


class Tls:
    """After each call, send what `output` returns."""

    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self.output = self._outgoing.read
        self.established = False
        self.ended = False
        self.error: ssl.SSLError | None = None

    def decrypt(self, data: bytes) -> bytes:
        """Also drives the handshake. An error is kept, so that what came before it is not lost."""
        self._incoming.write(data)
        plain = []
        try:
            if not self.established:
                self._ssl.do_handshake()
                self.established = True
            while not self.ended and (self._incoming.pending or self._ssl.pending()):
                plain.append(self._ssl.read(16 << 10))
                self.ended = not plain[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        except ssl.SSLError as error:
            self.ended, self.error = True, error
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        self._ssl.write(data)
        return self.output()

    def goodbye(self) -> bytes:
        try:
            self._ssl.unwrap()
        except ssl.SSLError:  # it wants the peer's answer, which we do not wait for
            return self.output()
        return self.output()
