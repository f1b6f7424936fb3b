"""The `subsa` program: hands its arguments to one command's script."""

import importlib
import sys

import subsa_jax

COMMANDS = {
    "select": "choose the rows of a table that are worth labelling",
    "embed": "turn a table's texts into vectors",
    "prompt": "label a table with a language model, from your labelled rows",
    "evaluate": "rerun the Sub-SA paper's experiments",
    "benchmark": "measure the selectors' speed, memory and quality",
}


def subsa() -> None:
    """Runs the command that the first argument names."""
    name = sys.argv[1].lower() if len(sys.argv) > 1 else "--help"
    if name in COMMANDS:
        importlib.import_module(f"{__package__}.subsa_{name}").run(sys.argv[2:])
    elif name == "--version":
        print(subsa_jax.__version__)
    elif name in ("-h", "--help", "help"):
        print("Usage: subsa COMMAND --name=value ...\n")
        for command, summary in COMMANDS.items():
            print(f"  {command:<11}{summary}")
        print("\n`subsa COMMAND --help` lists a command's flags.")
    else:
        sys.exit(f"Error: There is no command {name!r}. Use {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    subsa()
