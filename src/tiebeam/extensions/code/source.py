"""What a program's text says, before it runs."""

import ast
import re

_FENCE = re.compile(r"\s*```(?:python3?|py)?[ \t]*\n(.*)\n```\s*", re.DOTALL)


def unfenced(code: str) -> str:
    return fenced[1] if (fenced := _FENCE.fullmatch(code)) else code


def function_name(tool: str) -> str:
    """A tool's name may have characters that a function's cannot."""
    return re.sub(r"[-.]", "_", tool)


def names_in(code: str) -> set[str]:
    return set(re.findall(r"\w+", code, re.ASCII))


def _nodes(code: str) -> list[ast.AST] | None:
    """None if it does not parse. The sandbox will say why."""
    # Python would warn of each unknown escape on stderr, in the midst of the log.
    code = re.sub(r"""(\\[\n\\'"abfnrtv0-3xNuU])|\\""", lambda found: found[1] or r"\\", code)
    try:
        return list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_synchronous(code: str) -> bool:
    """Whether the program never awaits. Its tool calls then return results, not coroutines."""
    if not names_in(code) & {"await", "async", "gather"}:
        return True
    nodes = _nodes(code)  # The words may be in its strings or comments.
    return nodes is not None and not any(map(_is_asynchronous, nodes))


def _is_asynchronous(node: ast.AST) -> bool:
    name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
    return name == "gather" or isinstance(node, ast.Await | ast.AsyncFunctionDef)


def values_in(code: str) -> list[str]:
    """Its texts, and its numbers that are long enough to be a secret."""
    if (nodes := _nodes(unfenced(code))) is None:
        texts = [text for _, text in re.findall(r"""(["'])(.+?)\1""", code)]
    else:
        texts = [
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
    return texts + re.findall(r"\b\d{4,}\b", code)
