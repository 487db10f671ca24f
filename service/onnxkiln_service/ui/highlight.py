"""Highlights the few lines that the page has on screen, so that a dump's length does not matter."""

from itertools import groupby
from typing import Any, ClassVar, Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, Text

Language = Literal["mlir", "llvm", "gas", "c", "python", "javascript", "bash", "json"]

_MAX_BYTES = 128 * 1024
_MAX_COLUMNS = 400  # the rest of a line stays plain, which bounds the lexers' backtracking


class _IRLexer(RegexLexer):
    """MLIR and ONNX's text syntax, for neither of which Pygments has a lexer."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"//.*|#\s.*|#loc\d* = .*|\bloc\(.*", Comment),
            (r'"\w+\.[\w.]+"(?=\()', Name.Function),
            (r'"(\\.|[^"\\])*"', String),
            (r"[%^@][\w$.#-]+", Name.Variable),
            (r"(tensor|memref|vector)<[^<>,]*|[#!][\w.]+", Keyword.Type),
            (r"(index|bool|double|string|(u?i|b?f|u?int|b?float)\d+|float)\b", Keyword.Type),
            (r"(module|return|func\.func|attributes|dense|true|false|to|step|else)\b", Keyword),
            (r"(?<![\w.])(kiln|onnx)\.\w+(?= = )", Text),
            (r"[a-z_]\w*\.[\w.]+|[A-Z]\w*(?= ?[(<])", Name.Function),
            (r"0x[\dA-Fa-f]+|-?\d+(\.\d*)?([eE][-+]?\d+)?", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


# The first that contains a token's type names its CSS class.
_CLASSES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Function, "function"),
    (Name.Label, "keyword"),
    (Name.Variable, "variable"),
)

helpers = APIRouter(include_in_schema=False)


@helpers.post("/ui/highlight")
async def highlight(request: Request, language: Language) -> JSONResponse:
    """For each line of the body, its spans as (class, text)."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BYTES:
            raise HTTPException(413, f"At most {_MAX_BYTES} bytes are highlighted at a time.")
    lines = body.decode(errors="replace").split("\n")
    lexer = _IRLexer() if language == "mlir" else get_lexer_by_name(language)
    return JSONResponse(await run_in_threadpool(lambda: [_spans(lexer, each) for each in lines]))


def _spans(lexer: Lexer, line: str) -> list[tuple[str, str]]:
    head = line[:_MAX_COLUMNS]
    found = lexer.get_tokens_unprocessed(head + "\n")
    tokens = [(_class_of(kind), text.rstrip("\n")) for _, kind, text in found]
    tokens.append(("", line[_MAX_COLUMNS:]))
    runs = groupby((token for token in tokens if token[1]), key=lambda token: token[0])
    return [(name, "".join(text for _, text in run)) for name, run in runs]


def _class_of(kind: Any) -> str:
    return next((name for parent, name in _CLASSES if kind in parent), "")
