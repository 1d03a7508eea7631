"""The command `schedctl`."""

from scheduler_daemon.cli import command, explain, fleet
from scheduler_daemon.cli.subcommands import Subcommands, shared_options

NAME = "schedctl"


def main(argv: list[str] | None = None) -> int:
    example = f"{NAME} explain --fleet fleet.yaml --vcpus 4 --ram 8G"
    parser = command.new_parser(NAME, "Inspect and change the scheduler's fleet.", example, shared_options())
    subcommands = Subcommands(parser)
    for module in (explain, fleet):
        module.add_to(subcommands)
    # The shared options are taken out first, so they may stand on either side of a subcommand.
    shared_parser = shared_options()
    shared_parser.prog = NAME
    shared, rest = shared_parser.parse_known_args(argv)
    arguments = parser.parse_args(rest)
    vars(arguments).update(vars(shared))
    command.log_as_a_tool()
    return command.exit_status(NAME, lambda: arguments.run(arguments, command.read_config(arguments)))
