"""catch_up.py ENDPOINT BLOCKS AT_ONCE   reads the events of blocks 1 to BLOCKS with Bittensor's SDK, and times it."""

import asyncio
import json
import sys
import time

import bittensor as bt


async def main(endpoint: str, blocks: int, at_once: int) -> None:
    assert endpoint.startswith("ws://127.0.0.1:")
    async with bt.Client(endpoint, fallback_endpoints=[], archive_endpoints=[]) as client:
        # The SDK has no public call for a block's events; this is the one that it uses itself.
        chain = client._substrate
        numbers = iter(range(1, blocks + 1))

        async def read() -> int:
            return sum([len(await chain.events(await chain.block_hash(number))) for number in numbers])

        await chain.events(await chain.block_hash(1))
        began = time.perf_counter()
        events = sum(await asyncio.gather(*(read() for _ in range(at_once))))
        print(json.dumps({"seconds": time.perf_counter() - began, "events": events}))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
