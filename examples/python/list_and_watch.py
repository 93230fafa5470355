"""Lists a cluster's allocations, then prints each change, through any controller and across failovers.

docs/api.md says how to generate the `berth.v1` package that it imports.
"""

import argparse
import itertools
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import grpc
from berth.v1 import allocations_pb2 as api
from berth.v1.allocations_pb2_grpc import AllocationsStub


def controllers(client_file: Path) -> Iterator[AllocationsStub]:
    """Yields a stub for each controller in turn, without end."""
    settings = tomllib.loads(client_file.read_text())
    ca, key, cert = ((client_file.parent / settings[name]).read_bytes() for name in ("ca", "key", "cert"))
    credentials = grpc.ssl_channel_credentials(ca, key, cert)
    # Every controller's certificate has this name, whatever its address.
    options = [("grpc.ssl_target_name_override", "berth-controller")]
    for address in itertools.cycle(settings["controllers"]):
        with grpc.secure_channel(address, credentials, options) as channel:
            yield AllocationsStub(channel)


def show(allocation: api.Allocation) -> None:
    state = api.State.Name(allocation.state).removeprefix("STATE_").lower()
    gpus = [gpu.uuid for node in allocation.nodes for gpu in node.gpus]
    print(allocation.id, state, allocation.user, *gpus, flush=True)


def show_all(stub: AllocationsStub) -> int:
    """Returns the revision from which a watch misses nothing."""
    pages = [stub.List(api.ListRequest(), timeout=10)]
    while pages[-1].next_page_token:
        pages.append(stub.List(api.ListRequest(page_token=pages[-1].next_page_token), timeout=10))
    for page in pages:
        for allocation in page.allocations:
            show(allocation)
    return int(pages[0].revision)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client_file", type=Path, help="such as the client.toml that `berth dev` writes")
    revision = None
    for stub in controllers(parser.parse_args().client_file):
        try:
            if revision is None:
                revision = show_all(stub)
            for event in stub.Watch(api.WatchRequest(after=revision)):
                revision = event.revision
                if event.HasField("allocation"):
                    show(event.allocation)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                revision = None
            elif error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                time.sleep(0.2)
            else:
                raise


if __name__ == "__main__":
    main()
