"""The command: a thin layer on the Python interface."""

import importlib
import sys
from typing import Any

import click

from kerasgen_cli import generating, options, training
from kerasgen_cli.startup import import_kerasgen, standalone


class _Commands(click.Group):
    """Reports faults in the user's input as one line instead of a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # A reader such as `head` has had enough, and click then ends quietly.
        except ModuleNotFoundError as error:
            advice = " Install it, or choose another --backend." if error.name else ""
            raise click.ClickException(f"{error}.{advice}") from error
        except (ValueError, OSError, FloatingPointError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="kerasgen")
@click.option("--import", "modules", multiple=True, help="A module that registers your classes.")
@options.backend
def main(modules: tuple[str, ...]) -> None:
    """Generative models for Keras 3. PRESET is a name from `list`, a folder or a .keras file."""
    for module in modules:
        import_kerasgen()
        sys.path.append("")
        importlib.import_module(module)


@main.command("list")
@options.backend
def list_presets() -> None:
    """List the presets."""
    names = standalone("catalogue").presets()
    width = max(map(len, names))
    for name in names:
        summary = _card(name).split("\n\n")[1].split(". ")[0].replace("\n", " ")
        click.echo(f"{name:{width}}  {summary.rstrip('.')}")


@main.command()
@options.preset
@options.backend
def info(preset: str) -> None:
    """Show a preset's card."""
    click.echo(_card(preset))


def _card(name: str) -> str:
    found = standalone("catalogue")
    if not found.is_address(name):
        folder = found.preset_in(found.local_path(name))
        if all((folder / file).is_file() for file in (found.MANIFEST, found.CARD)):
            return found.split_card(folder / found.CARD)[1]
    return import_kerasgen().zoo.info(name)


for command in (
    *(generating.vocode, generating.sample, generating.inpaint, generating.upsample),
    *(generating.export, generating.demo, training.train, training.evaluate),
):
    main.add_command(command)
