"""An HTTP server and an SMTP server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socketserver
import threading
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def _serving(server):
    server.daemon_threads, server.port = True, server.server_address[1]
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.get(self.path, 200)
        self.server.posts.append((self.path, body, status))
        if status is None:
            self.rfile.read(1)  # Until the sender hangs up.
            return
        self.send_response(status)
        self.send_header("Location", self.server.location)
        self.end_headers()

    def log_message(self, *_):
        pass


def web_server():
    """`statuses` has the answer for a path, if not 200. None is never to answer."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Hook)
    server.url = server.location = f"http://127.0.0.1:{server.server_address[1]}"
    server.posts, server.statuses = [], {}
    server.at = lambda path: [body for where, body, _ in server.posts if where == path]
    return _serving(server)


class _Smtp(socketserver.BaseRequestHandler):
    def handle(self):
        server, self.secure, login = self.server, False, None
        self.file = self.request.makefile("rb")
        if server.security == "tls":
            self._encrypt()
        self._say("220 test")
        while line := self.file.readline().decode().strip():
            verb = line.split()[0].upper()
            if verb == "EHLO":
                offer = "STARTTLS" if server.security == "starttls" else "HELP"
                self._say(f"250-test\r\n250 {'AUTH PLAIN' if self.secure else offer}")
            elif verb == "STARTTLS":
                self._say("220 go on")
                self._encrypt()
            elif verb == "AUTH":
                login = b64decode(line.split()[2]).decode().split("\0")[1:]
                self._say("235 welcome")
            elif verb == "DATA":
                self._say("354 go on")
                data = b"".join(iter(self.file.readline, b".\r\n"))
                mail = email.message_from_bytes(data, policy=email.policy.default)
                mail.login = login
                server.mails.append(mail)
                self._say("250 taken")
            else:
                self._say("550 unknown" if "<gone@" in line else "250 fine")

    def finish(self):
        self.file.close()
        self.request.close()

    def _encrypt(self):
        self.file.close()
        self.request = self.server.context.wrap_socket(self.request, server_side=True)
        self.file, self.secure = self.request.makefile("rb"), True

    def _say(self, text):
        self.request.sendall(f"{text}\r\n".encode())


def mail_server(security="none", context=None):
    """It knows every recipient but `gone`."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Smtp)
    server.security, server.context, server.mails = security, context, []
    server.handle_error = lambda *_: None  # A sender hangs up on a certificate that it distrusts.
    return _serving(server)
