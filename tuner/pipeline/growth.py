"""Adding layouts and sizes to a run."""

from dataclasses import replace

from tuner.request import Request
from tuner.storage.records import SETUP
from tuner.storage.store import FILE_NAME, Store


def grown(request: Request) -> tuple[Request, int]:
    """The request with the layouts and sizes that its folder has, and how often those grew."""
    exists = (request.out / FILE_NAME).exists()
    if not (setups := Store.read(request.out).all(SETUP) if exists else []):
        return request, 0
    shapes = tuple(sorted({*setups[-1].shapes, *request.shapes}, key=lambda s: (s.ppn, s.nodes)))
    sizes = tuple(sorted({*setups[-1].sizes, *request.sizes}))
    setup = replace(setups[-1], shapes=shapes, sizes=sizes)
    asked = replace(setup, most_buffer_bytes=request.most_buffer_bytes)
    if any(asked.sizes_of(c) != setup.sizes_of(c) for c in request.collectives):
        setup = asked
    request = replace(
        request, shapes=shapes, sizes=sizes, most_buffer_bytes=setup.most_buffer_bytes
    )
    return request, len({each.scope for each in (*setups, setup)}) - 1
