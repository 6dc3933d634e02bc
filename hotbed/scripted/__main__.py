"""`python -m hotbed.scripted` serves the demo script until it is interrupted."""

import signal
from contextlib import ExitStack, suppress

import click

from hotbed.scripted import ScriptedModel, demo_script


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. Default: any free one.")
def main(port: int) -> None:
    """Serve a scripted model, and print the variables that point Hotbed at it."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            model = stack.enter_context(ScriptedModel(demo_script, port=port))
        except OSError as error:
            raise click.ClickException(f"{error.strerror}. Choose another --port.") from error
        click.echo(f"export HB_MODEL=scripted/demo SCRIPTED_BASE_URL={model.url}/v1")
        click.echo("Serving a scripted model, not a real one. Ctrl-C stops it.", err=True)
        signal.pause()


if __name__ == "__main__":
    main()
