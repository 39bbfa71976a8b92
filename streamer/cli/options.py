"""Arguments that several commands take."""

from typing import Annotated

import typer

Source = Annotated[str, typer.Argument(help="A world's folder.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
