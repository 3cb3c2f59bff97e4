"""Marks and tags for the log."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from ._library import call_library, encode_string, load_library

_main_thread_tags: list[bytes] = []  # autograd's threads inherit the innermost


def mark(name: object) -> None:
    """Puts a step or phase boundary in the log, at trace level 2 and above."""
    call_library("vram_mark", encode_string(name))


@contextlib.contextmanager
def tag(name: object) -> Iterator[None]:
    """Names what this thread allocates in a `with` block or a decorated function. The innermost tag counts."""
    library, text = load_library(), encode_string(name)
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    call_library("vram_tag_push", text)
    if is_main_thread:
        _main_thread_tags.append(text)
        library.vram_torch_tag_backward(text)
    try:
        yield
    finally:
        library.vram_tag_pop()
        if is_main_thread:
            _main_thread_tags.pop()
            library.vram_torch_tag_backward(_main_thread_tags[-1] if _main_thread_tags else None)
