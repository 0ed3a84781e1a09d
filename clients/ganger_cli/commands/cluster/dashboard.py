"""`ganger dashboard`: serve the live web page."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ganger_cli.output import show


def dashboard(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs --certificate.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 7460,
    certificate: Annotated[
        Path | None, typer.Option(help="Serve HTTPS with this PEM certificate or chain.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    no_link: Annotated[
        bool, typer.Option("--no-link", help="Print no link that signs in as you.")
    ] = False,
) -> None:
    """Serve a live, read-only web page of the cluster, until Ctrl-C or SIGTERM."""
    import asyncio

    from ganger.client import AsyncClient
    from ganger.config import ClientConfig
    from ganger_cli.admin.token_output import make_output_private, output_is_journal
    from ganger_common.process.stopping import StopRequest
    from ganger_dashboard.app import Dashboard
    from ganger_dashboard.serving import serving, tls_context

    tls, config = tls_context(certificate, key), ClientConfig.load()
    page = Dashboard(config)

    async def run() -> None:
        async with serving(page, host, port, tls) as url:
            lines = [f"The dashboard is up. Anyone with a token can sign in at {url}"]
            if not (no_link or output_is_journal()):
                make_output_private()
                async with AsyncClient(config) as client:
                    user = (await client.own_token()).user
                lines.append(f"This link signs in as {user}, so keep it to yourself:")
                lines.append(f"  {url}#code={page.passes.link_code(config.token)}")
            stop = StopRequest(outlive_terminal=False)
            show(*lines)
            sys.stdout.flush()
            await stop.made.wait()

    asyncio.run(run())
