"""The `subsa` and `hardpt` programs, which hand their arguments to a script."""

import importlib
import sys

import subsa_jax

COMMANDS = {
    "select": "choose the rows of a table that are worth labelling",
    "labels": "merge what annotators sent back into one labelled table",
    "embed": "turn a table's texts into vectors",
    "prompt": "label a table with a language model, from your labelled rows",
    "evaluate": "rerun the Sub-SA paper's experiments",
    "benchmark": "measure the selectors' speed, memory and quality",
}
HARDPT_COMMANDS = {
    "audit": "find the labels that are likely to be wrong",
    "train": "prompt-tune a classifier on a few labels, of which some may be wrong",
    "predict": "classify a table's rows with a trained model",
    "evaluate": "rerun the HardPT paper's experiments",
    "benchmark": "measure the audit's quality, and training's speed and memory",
}


def subsa() -> None:
    """Runs the command that the first argument names."""
    _dispatch("subsa", COMMANDS)


def hardpt() -> None:
    """Runs the command that the first argument names."""
    _dispatch("hardpt", HARDPT_COMMANDS)


def _dispatch(program: str, commands: dict[str, str]) -> None:
    name = sys.argv[1].lower() if len(sys.argv) > 1 else "--help"
    if name in commands:
        importlib.import_module(f"{__package__}.{program}_{name}").run(sys.argv[2:])
    elif name == "--version":
        print(subsa_jax.__version__)
    elif name in ("-h", "--help", "help"):
        print(f"Usage: {program} COMMAND --name=value ...\n")
        for command, summary in commands.items():
            print(f"  {command:<11}{summary}")
        print(f"\n`{program} COMMAND --help` lists a command's flags.")
    else:
        sys.exit(f"Error: There is no command {name!r}. Use {', '.join(commands)}.")


if __name__ == "__main__":
    subsa()
