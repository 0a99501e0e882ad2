"""Rewriting what both Pythons can parse, but take in different ways."""

import ast

from minicaffe.pycaffe.python2.methods import NAMES


def keep_meaning(tree: ast.Module | ast.Expression) -> None:
    """Make the tree call the helpers that `namespace` provides."""
    futures = {
        name.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__"
        for name in node.names
    }
    ast.fix_missing_locations(_Rewriter("division" not in futures).visit(tree))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(helper), list(arguments), [])


def _has_variables(index: ast.expr) -> bool:
    return any(
        isinstance(node, ast.Name) or isinstance(getattr(node, "value", None), float)
        for node in ast.walk(index)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self, floors: bool) -> None:
        self._floors = floors
        self._globals: list[list[str]] = []  # for each function that encloses the node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if self._floors and isinstance(node.op, ast.Div):
            return ast.copy_location(_call("__divide__", node.left, node.right), node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        target = node.target
        if not (self._floors and isinstance(node.op, ast.Div)):
            return node
        if isinstance(target, ast.Name):
            quotient = _call("__divide_in_place__", _name(target.id), node.value)
            return ast.copy_location(ast.Assign([target], quotient), node)
        target.value = _call("__dividing__", target.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if _has_variables(node.slice):
            node.value = ast.copy_location(_call("__indexed__", node.value), node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr in NAMES and isinstance(node.ctx, ast.Load):
            found = _call("__attribute__", node.value, ast.Constant(node.attr))
            return ast.copy_location(found, node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Only calls of `str` change, since the name must remain the type."""
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("str", "unicode"):
            node.func = _call("__converter__", node.func)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        """Move `global` to the top, because Python 2 let it follow a use of the name."""
        self._globals.append([])
        self.generic_visit(node)
        if names := self._globals.pop():
            node.body.insert(ast.get_docstring(node) is not None, ast.Global(names))
        return node

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        if self._globals:
            self._globals[-1] += node.names
        return ast.copy_location(ast.Pass(), node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self.generic_visit(node)
        node.decorator_list.append(_name("__old_class__"))
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        """Python 3 has no `import *` in a function, so the names go to the module."""
        if not (self._globals and node.names[0].name == "*"):
            return node
        run = _call("exec", ast.Constant(ast.unparse(node)), _call("globals"))
        return ast.copy_location(ast.Expr(run), node)
