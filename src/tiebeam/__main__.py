"""Where the `tiebeam` command starts."""

import sys

from tiebeam.collector import import_for_good
from tiebeam.errors import DefinitionError


def main() -> None:
    match sys.argv[1:]:
        # This is how editors start a server, and there is nothing to parse, so it need not wait for click.
        case ["serve", *targets] if len(targets) <= 1 and not "".join(targets).startswith("-"):
            try:
                import_for_good("tiebeam.serving").serve_target(targets[0] if targets else None, {})
            except DefinitionError as error:
                sys.exit(f"Error: {error}")
        case _:
            import_for_good("tiebeam.cli").main(prog_name="tiebeam")


if __name__ == "__main__":
    main()
