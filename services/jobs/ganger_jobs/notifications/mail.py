"""Hands a notice to the site's SMTP server. It blocks, so it runs in a thread."""

import contextlib
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from ganger.errors import GangerError
from ganger.jobs.status import timestamp
from ganger.system.files import read_text
from ganger.system.printable import printable
from ganger_jobs.documents.destinations import MailServer
from ganger_jobs.notifications.delivery import TIMEOUT_SECONDS, DeliveryError, cause_of, headline
from ganger_jobs.reconciler.notices import Notice


def send(server: MailServer, directory: Path, address: str, notice: Notice) -> None:
    """A relative `passwordFile` starts in `directory`."""
    try:
        password = read_text(directory / server.password_file).strip() if server.user else ""
    except GangerError:
        raise DeliveryError("the site's passwordFile cannot be read") from None
    try:
        with contextlib.closing(_connect(server)) as smtp:
            if server.security == "starttls":
                smtp.starttls(context=ssl.create_default_context())
            if server.user:
                smtp.login(server.user, password)
            smtp.send_message(_message(server, address, notice), server.sender, [address])
            with contextlib.suppress(OSError):  # The server has taken it.
                smtp.quit()
    except smtplib.SMTPRecipientsRefused as error:
        code = error.recipients[address][0]
        cause = f"the mail server refused the address with code {code}"
        raise DeliveryError(cause, final=code >= 500) from None
    except smtplib.SMTPResponseException as error:
        # A refused password or sender is for an admin to mend, so the message waits for that.
        final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
        cause = f"the mail server answered with code {error.smtp_code}"
        raise DeliveryError(cause, final=final) from None
    except smtplib.SMTPNotSupportedError:
        raise DeliveryError("the mail server does not offer STARTTLS, or logging in") from None
    except (OSError, ValueError) as error:
        raise DeliveryError(f"the mail server: {cause_of(error)}") from None


def _connect(server: MailServer) -> smtplib.SMTP:
    if server.security == "tls":
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(server.host, server.port, timeout=TIMEOUT_SECONDS, context=context)
    return smtplib.SMTP(server.host, server.port, timeout=TIMEOUT_SECONDS)


def _message(server: MailServer, address: str, notice: Notice) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"] = server.sender, address
    message["Subject"] = headline(notice)
    message["Date"] = formatdate(notice.time, usegmt=True)
    message["Message-ID"] = f"<{notice.id}@{server.sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    facts = notice.job | {"time": timestamp(notice.time)}
    lines = [notice.message or headline(notice), ""]
    lines += [f"{name + ':':11}{value}" for name, value in facts.items()]
    message.set_content("\n".join(map(printable, lines)), cte="quoted-printable")
    return message
