"""The agent against an API server on loopback that minds who calls."""

import asyncio
import json
import ssl
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ganger import GangerError
from ganger.v1.task_pb2 import ExecCommand
from ganger_agent.kubernetes.api import Api, ApiError
from ganger_agent.kubernetes.execs import PodExecs

PEM = serialization.Encoding.PEM


def certify(path, name, issuer=None, *, signs=False, days=1):
    """With no key identifiers, as older clusters' are. Writes it with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    times = (now - timedelta(2), now + timedelta(days))
    draft = x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, *times)
    draft = draft.add_extension(x509.BasicConstraints(signs, None), critical=True)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    certificate = draft.sign(issuer_key, hashes.SHA256())
    path.write_bytes(certificate.public_bytes(PEM) + key.private_bytes(PEM, *plain))
    return subject, key


class Server:
    """Lets in the one token or certificate name that is `good`."""

    def __init__(self, directory, stack):
        self.directory, self._stack, self.good = directory, stack, "first"
        self.root = certify(directory / "root.pem", "root", signs=True)
        self.authority = certify(directory / "ca.pem", "ca", self.root, signs=True)
        certify(directory / "server.pem", "kubernetes", self.authority)
        self.plugin_gives(token="first")

    async def start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.directory / "server.pem")
        tls.load_verify_locations(self.directory / "root.pem")
        tls.verify_mode = ssl.CERT_OPTIONAL
        await (runner := web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.1)).setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self._port = runner.addresses[0][1]

    def plugin_gives(self, **status):
        answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        (self.directory / "answer").write_text(json.dumps(answer | {"status": status}))

    def plugin_certifies(self, name, days=1):
        certify(path := self.directory / "client.pem", name, self.root, days=days)
        self.plugin_gives(clientCertificateData=path.read_text(), clientKeyData=path.read_text())

    async def connect(self, authority="ca.pem", name="kubernetes"):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": authority,
            "tls-server-name": name,
        }
        script = ["-c", "echo >> $0/runs; cat $0/answer", str(self.directory)]
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": script}
        kubeconfig = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"exec": plugin}}],
        }
        (path := self.directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        return await self._stack.enter_async_context(aclosing(await Api.connect(str(path))))

    async def _answer(self, request):
        certificate = request.get_extra_info("peercert")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if (who := certificate["subjectAltName"][0][1] if certificate else token) != self.good:
            return web.json_response({"message": "Unauthorized"}, status=401)
        if not request.path.endswith("/exec"):
            return web.json_response({"who": who})
        socket = web.WebSocketResponse(protocols=["v5.channel.k8s.io"])
        await socket.prepare(request)
        await socket.send_bytes(b"\x01" + who.encode())
        if request.query["command"] == "wait":
            await socket.receive()
        await socket.send_bytes(b'\x03{"status": "Success"}')
        await socket.close()
        return socket


@pytest.fixture
async def server(tmp_path):
    async with AsyncExitStack() as stack:
        await (server := Server(tmp_path, stack)).start()
        yield server


async def by_call(api):
    return (await api.get("/version"))["who"]


async def by_exec(api):
    async def no_input():
        return
        yield

    outputs = PodExecs(api, "/pod").run("main", ExecCommand(command=["id"]), no_input())
    return b"".join([output.stdout async for output in outputs]).decode()


@pytest.mark.parametrize("ask", [by_call, by_exec])
async def test_an_old_authority_is_trusted_as_kubectl_does(server, ask, monkeypatch):
    usual = ssl.create_default_context

    def as_from_python_3_13(**options):
        (context := usual(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    assert await ask(await server.connect()) == "first"
    certify(server.directory / "other.pem", "ca", signs=True)
    for wrong in ({"authority": "other.pem"}, {"name": "elsewhere"}):
        with pytest.raises((ApiError, GangerError), match="CERTIFICATE_VERIFY_FAILED"):
            await ask(await server.connect(**wrong))


@pytest.mark.parametrize("ask", [by_call, by_exec])
async def test_an_expired_token_is_renewed_once_for_all_who_wait(server, ask):
    api, server.good = await server.connect(), "second"
    server.plugin_gives(token="second")
    assert await asyncio.gather(*(ask(api) for _ in range(5))) == ["second"] * 5
    assert (server.directory / "runs").read_text() == "\n" * 2


@pytest.mark.parametrize("ask", [by_call, by_exec])
async def test_a_rotated_certificate_is_used_and_open_streams_go_on(server, ask):
    server.plugin_certifies("first")
    api = await server.connect()
    assert await by_call(api) == "first"
    async with api.socket("/pod/exec", [("command", "wait")], ["v5.channel.k8s.io"]) as socket:
        server.good = "second"
        server.plugin_certifies("second")
        assert await ask(api) == "second"
        await socket.send_bytes(b"\x00")
        assert [message.data[:1] async for message in socket] == [b"\x01", b"\x03"]


@pytest.mark.parametrize("ask", [by_call, by_exec])
async def test_a_certificate_that_the_handshake_refuses_is_renewed(server, ask):
    server.plugin_certifies("first", days=-1)
    api = await server.connect()
    server.plugin_certifies("first")
    assert await ask(api) == "first"


async def test_credentials_that_stay_bad_are_an_error_that_may_pass(server):
    api, server.good = await server.connect(), "second"
    for cause in ("Unauthorized", "cannot be renewed"):
        with pytest.raises(ApiError, match=cause) as refusal:
            await by_call(api)
        assert refusal.value.passing
        (server.directory / "answer").write_text("nonsense")
