"""The entry point of the `hotbed` command."""

from hotbed.processes.collector import long_lived


def main() -> None:
    with long_lived():
        from hotbed import cli
    cli.main()


if __name__ == "__main__":
    main()
