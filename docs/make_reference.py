"""Writes reference.md from the docstrings: `python docs/make_reference.py`.

It reads the source and imports none of it, so it needs no extras, and gives the same page on any Python.
"""

import ast
from collections.abc import Iterator
from functools import cache
from inspect import cleandoc
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")
MODULES = "streamer", "streamer.engines.panda3d", "streamer.engines.pygame"
INTRODUCTION = """# API reference

Every public name, with its docstring. [Concepts](concepts.md) defines the words and units.
`python docs/make_reference.py` writes this page, so change the docstrings and not the page.
"""
MADE_FOR_YOU = {
    *("AssetFile", "AsyncChanges", "AsyncWorld", "Changes", "Editor", "Hold", "Map", "Mount", "Node", "Pack"),
    *("View", "Window", "World"),
}
"""Their constructors are not public."""
LIKE = {"AsyncChanges": "Changes", "AsyncWorld": "World", "Editor": "Map"}
"""Each of these lists only the members in which it differs from the other."""


@cache
def parsed(module: str) -> ast.Module:
    path = PAGE.parents[1].joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))


def documented(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """The name, statement and docstring of each definition. An assignment's is the string that follows it."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            has_text = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            yield ast.unparse(target), node, cleandoc(str(after.value.value)) if has_text else ""


def find(module: str, name: str) -> tuple[str, ast.stmt, str] | None:
    """Where a name is defined, with its statement and docstring. None if that is outside the package."""
    head, _, rest = name.partition(".")
    for found, node, text in documented(parsed(module).body):
        if found == name:
            return module, node, text
    for node in ast.walk(parsed(module)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("streamer."):
            for alias in node.names:
                if (alias.asname or alias.name) == head:
                    return find(f"{node.module}.{alias.name}", rest) if rest else find(node.module, alias.name)
    return None


def members(module: str, kind: ast.ClassDef) -> dict[str, tuple[ast.stmt, str]]:
    """Its own, those that `__init__` sets, and those that it inherits from our classes."""
    found = {}
    for base in filter(None, (find(module, ast.unparse(each)) for each in kind.bases)):
        found |= members(*base[:2])
    for name, node, text in documented(kind.body):
        if not any(ast.unparse(each).endswith(".setter") for each in getattr(node, "decorator_list", ())):
            found[name] = node, text
        for target, inner, inner_text in documented(node.body) if name == "__init__" else ():
            if target.startswith("self.") and target[5:].isidentifier():
                found[target[5:]] = inner, inner_text
    return found


def spelled_out(module: str, default: ast.expr | None) -> ast.expr | None:
    """The value of a constant, in place of a name that users cannot look up."""
    found = find(module, default.id) if isinstance(default, ast.Name) else None
    return found[1].value if found and isinstance(found[1], ast.Assign | ast.AnnAssign) else default


def signature(module: str, name: str, function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    """Without types, which mostly have private names."""
    arguments = ast.parse(f"def f({ast.unparse(function.args)}): pass").body[0].args
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    arguments.defaults = [spelled_out(module, each) for each in arguments.defaults]
    arguments.kw_defaults = [spelled_out(module, each) for each in arguments.kw_defaults]
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    decorators = set(map(ast.unparse, function.decorator_list))
    call = f"{name}({ast.unparse(arguments)})"
    if "classmethod" in decorators:
        call = f"classmethod {call}"
    if decorators & {"property", "cached_property"}:
        call = name
    if "asynccontextmanager" in decorators:
        return f"async with {call}"
    if "contextmanager" in decorators:
        return f"with {call}"
    result = ast.unparse(function.returns).strip("'") if function.returns else "None"
    arrow = ": " if call == name else " -> "
    return "await " * isinstance(function, ast.AsyncFunctionDef) + call + (arrow + result) * (result != "None")


def outline(module: str, name: str, node: ast.stmt) -> str:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return signature(module, name, node)
    if not isinstance(node, ast.AnnAssign):
        return name
    is_field = isinstance(node.target, ast.Name) and node.value is not None
    return f"{name}: {ast.unparse(node.annotation)}" + (f" = {ast.unparse(node.value)}" if is_field else "")


def section(module: str, name: str) -> Iterator[str]:
    home, node, text = find(module, name)
    yield f"### `{name}`"
    if not isinstance(node, ast.ClassDef):
        yield from (f"`{outline(home, name, node)}`", text)
        return
    found = members(home, node)
    notes = ["A context manager."] * ("__enter__" in found)
    if name.endswith("Error"):
        notes.append(f"Derives from {' and '.join(f'`{ast.unparse(each)}`' for each in node.bases)}.")
    if name in LIKE:
        other = members(*find(module, LIKE[name])[:2])
        lacking = " and ".join(f"`{each}`" for each in other if each not in found and not each.startswith("_"))
        notes.append(f"It has the members of `{LIKE[name]}`{f' except {lacking}' * bool(lacking)}. These are its own:")
        found = {member: each for member, each in found.items() if each != other.get(member)}
    if "__init__" in found and name not in MADE_FOR_YOU:
        yield from (f"`{signature(home, name, found['__init__'][0])}`", text, found["__init__"][1], " ".join(notes))
    else:
        yield from (text, " ".join(notes))
    yield "\n".join(
        f"- `{outline(home, member, inner)}`" + f": {' '.join(inner_text.split())}" * bool(inner_text)
        for member, (inner, inner_text) in found.items()
        if not member.startswith("_")
    )


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for module in MODULES:
        names = sorted(ast.literal_eval(find(module, "__all__")[1].value), key=str.lower)
        parts += [f"## `{module}`", ast.get_docstring(parsed(module))]
        parts += [part for name in names for part in section(module, name)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
