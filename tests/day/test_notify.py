"""Webhooks and mail from a real cluster, to servers of the test's own."""

import ipaddress
import json
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import chain

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import ganger
from ganger_jobs.documents.destinations import MailServer
from ganger_jobs.notifications import mail
from ganger_jobs.notifications.delivery import DeliveryError
from ganger_jobs.reconciler.notices import Notice
from tests.cluster import unique, until
from tests.day.receivers import mail_server, web_server


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def allow(cluster):
    path = cluster.directory / "site.yaml"
    before = path.read_text()

    def write(**rules):
        path.with_suffix(".new").write_text(json.dumps({"notifications": rules}))
        path.with_suffix(".new").replace(path)

    yield write
    path.write_text(before)


def undelivered(cluster, job):
    return [each.message for each in cluster.client.events(job) if each.reason == "NotNotified"]


def test_a_webhook_and_a_mail_tell_of_start_and_failure(cluster, allow, web):
    with mail_server() as smtp:
        allow(
            destinations={"chat": {"to": f"{web.url}/chat?sig=%2F"}},
            addresses=["*@example.org"],
            smtp={"host": "127.0.0.1", "port": smtp.port, "security": "none", "from": "g@x.test"},
        )
        name = unique()
        flags = ["--notify", "chat", "--notify", "ada@example.org,gone@example.org"]
        cluster.ganger("submit", "--name", name, *flags, "--notify-on", "start,end", "--", "false")
        until(lambda: len(web.posts) == len(smtp.mails) == len(undelivered(cluster, name)) == 2)
    started, failed = web.at("/chat?sig=%2F")
    assert (started["event"], failed["event"]) == ("start", "fail")
    assert (failed["job"]["name"], failed["job"]["state"]) == (name, "Failed")
    assert failed["text"] == f"Job {name} has failed: {failed['message']}"
    last = smtp.mails[1]
    assert (last["To"], last["Subject"]) == ("ada@example.org", f"Job {name} has failed")
    assert failed["message"] in last.get_content()
    assert "gone@example.org was not told that it has failed" in undelivered(cluster, name)[1]


def test_an_array_is_told_of_and_watched_as_one_job(cluster, allow, web):
    allow(webhooks=[web.url])
    options = {"array": "0-2", "notify": web.url, "notify_on": "start,end"}
    with closing(cluster.client.watch_list(states=["Pending", "Running"])) as changes:
        next(changes)
        array = cluster.submit_command("true", submit=options)
        for job in chain.from_iterable(changes):
            assert job.uid == array.uid
            if ganger.finished(job):
                break
    until(lambda: len(web.posts) >= 2)
    told = [(body["event"], body["job"]["name"]) for body in web.at("/")]
    assert told == [("start", array.name), ("end", array.name)]
    assert len(next(cluster.client.watch_list(array=array))) == 3


def test_a_message_outlasts_a_kill_and_holds_up_no_other(cluster, allow, web):
    allow(webhooks=[web.url])
    web.statuses.update({"/down": 503, "/hangs": None})
    urls = [f"{web.url}/{path}" for path in ("hangs", "down", "up")]
    cluster.client.delete(
        cluster.client.wait(cluster.submit_command("true", submit={"notify": urls}))
    )
    until(lambda: web.at("/up") and web.at("/hangs") and len(web.at("/down")) > 1)
    cluster.restart("jobs")
    web.statuses.clear()
    until(lambda: {path for path, _, status in web.posts if status == 200} >= {"/hangs", "/down"})
    assert len(web.at("/up")) == 1
    assert all(body == web.at("/down")[0] for body in web.at("/down"))
    assert web.at("/up")[0]["job"]["state"] == "Succeeded"


def test_nothing_reaches_a_server_that_is_not_allowed_and_no_url_is_shown(cluster, allow, web):
    with web_server() as other, ganger.Client(cluster.config_for("ada")) as ada:

        def submit(*paths):
            manifest = ganger.command_job(["true"], name=unique())
            manifest["metadata"]["annotations"] = {"ganger/notify": ", ".join(paths)}
            manifest["spec"].setdefault("runPolicy", {})["suspend"] = True
            return ada.submit(manifest).jobs[0]

        allow(webhooks=[web.url, f"{other.url}/for-now"], retrySeconds=1)
        with pytest.raises(ganger.GangerError, match=f'webhooks: ."{other.url}/"') as refusal:
            submit(f"{other.url}/s3cret")
        assert "s3cret" not in str(refusal.value)
        assert not ada.list_jobs(user="ada", states="Suspended")
        web.statuses, web.location = {"/s3cret/moved": 307, "/s3cret/down": 500}, other.url
        job = submit(*(web.url + path for path in web.statuses), f"{other.url}/for-now/s3cret")
        allow(webhooks=[web.url], retrySeconds=1)
        ada.cancel(job)
        until(lambda: len(undelivered(cluster, job)) == 3)
        causes = sorted(each.partition("cancelled: ")[2] for each in undelivered(cluster, job))
        assert causes == [
            "it answered with HTTP status 307, and redirects are not followed",
            "it answered with HTTP status 500",
            "the site no longer allows it",
        ]
        assert not other.posts
        assert "s3cret" in ada.get(job).manifest
    logs = [path.read_text() for path in cluster.directory.rglob("jobs*.log")]
    assert "a notification was given up" in "".join(logs)
    assert "s3cret" not in str([cluster.client.get(job), undelivered(cluster, job), logs])


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=mail")
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    (tmp_path / "mail.pem").write_bytes(signed.public_bytes(pem) + private)
    return tmp_path / "mail.pem"


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_password_goes_only_to_a_trusted_server(tmp_path, monkeypatch, certificate, security):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    (tmp_path / "password").write_text("\ufeffopen sesame\r\n")
    job = {"name": "j", "namespace": "default", "user": "zoë\r\nBcc: x@example.org"}
    notice = Notice("id", 0, "fail", "has failed", "\r\n.\r\nBcc: y@example.org", job, (), "")

    def send(to):
        server = MailServer("127.0.0.1", to.port, security, "g@x.test", "ganger", "password")
        mail.send(server, tmp_path, "ada@example.org", notice)

    with mail_server(security, context) as smtp, mail_server() as plain:
        with pytest.raises(DeliveryError, match="not trusted"):
            send(smtp)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(DeliveryError):
            send(plain)
        send(smtp)
    [sent] = smtp.mails + plain.mails
    assert (sent.login, sent["Bcc"]) == (["ganger", "open sesame"], None)
    assert "zoë" in sent.get_content()
