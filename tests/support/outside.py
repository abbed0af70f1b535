"""A mail server and a web server on loopback, which keep what they are sent."""

import asyncio
import contextlib
import email
import email.policy
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from support.server import free_port


class MailServer:
    """`refusals` maps an address to a reply. While `stalls`, no message is ever accepted.

    `replies` maps MAIL, RCPT or DATA to a function of the envelope that may give a reply. The
    answer to a command in `held` waits until it is taken out.
    """

    def __init__(self):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.messages = []
        self.stalled = []
        self.stalls = False
        self.refusals = {}
        self.replies = {}
        self.held = set()
        self.commands = []
        self.envelopes = []
        self._controller = None

    def start(self, **options):
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, **options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    def received(self):
        return sorted((mail["To"], mail["Subject"]) for mail in self.messages)

    async def _reply(self, command, envelope):
        self.commands.append(command)
        while command in self.held:
            await asyncio.sleep(0.01)
        return self.replies.get(command, lambda _: None)(envelope)

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        envelope.mail_options.extend(options)
        return await self._reply("MAIL", envelope) or "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return await self._reply("RCPT", envelope) or self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if self.stalls:
            self.stalled.append(mail)
            await server.loop.create_future()
        if refusal := await self._reply("DATA", envelope):
            return refusal
        self.messages.append(mail)
        self.envelopes.append(envelope)
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        return await self._reply("QUIT", envelope) or "221 Bye"


def tls_context(folder):
    """For a server on 127.0.0.1. Clients need `folder`/cert.pem to trust it."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context


def text_of(mail):
    return mail.get_body().get_content()


def files_of(mail):
    return {part.get_filename(): part.get_payload(decode=True) for part in mail.iter_attachments()}


@contextlib.contextmanager
def web_server(tls=None):
    """/status/N answers with N, /hang never, /drip a byte at a time. Others echo the request.

    A body over `most_bytes` gets 413, and an answer waits for `may_answer`.
    """
    requests, closing = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            requests.append(
                SimpleNamespace(
                    method=self.command, path=self.path, headers=self.headers, body=body
                )
            )
            if self.path == "/hang":
                closing.wait()
                return
            code = int(self.path[8:11]) if self.path.startswith("/status/") else server.code
            server.may_answer.wait()
            self.send_response(413 if len(body) > server.most_bytes else code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            with contextlib.suppress(OSError):
                while self.path == "/drip" and not closing.wait(0.05):
                    self.wfile.write(b".")
                self.wfile.write(f"{self.path}\n{self.headers}{body}".encode())

        do_GET = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.code = requests, 200
        server.most_bytes, server.may_answer = float("inf"), threading.Event()
        server.may_answer.set()
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if tls else 'http'}://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            closing.set()
            server.may_answer.set()
            server.shutdown()


def run_all(db, kind, *runner_args, env=None, params=None, **processes):
    """Defines a process for each name from its columns, runs them, and returns the runs by name."""
    ids = {}
    for path, columns in processes.items():
        db.define(path, kind=kind, **columns)
        ids[path] = db.submit(path, **params or {})
    db.drain(*runner_args, env=env)
    return SimpleNamespace(**{path: db.run(run_id) for path, run_id in ids.items()})


def output_of(db, run):
    return db.value("select output from batchwork.attempt_log where run_id = %s", run.run_id)


def attempts_of(db, run):
    return db.value("select count(*) from batchwork.attempt_log where run_id = %s", run.run_id)


def all_logs(db):
    return db.value("""select concat(
        (select string_agg(a::text, '') from batchwork.attempt_log a),
        (select string_agg(t::text, '') from batchwork.task_log t),
        (select string_agg(e::text, '') from batchwork_private.events e))""")


def sleepers(db):
    return db.value("""select count(*) from pg_stat_activity
                       where wait_event = 'PgSleep' and datname = current_database()""")
