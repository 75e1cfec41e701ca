"""A miner and an explorer that use only Bittensor's own Python SDK.

outsider.py ENDPOINT submit RECIPIENT RAO PAYLOAD   pays as //Bob, then commits PAYLOAD with the payment's place
outsider.py ENDPOINT weights                        prints the subnet's weights as JSON
outsider.py ENDPOINT metagraph                      prints part of its metagraph as JSON
"""

import asyncio
import json
import sys
from types import SimpleNamespace

import bittensor as bt
from bittensor.sp_core import Keypair


async def submit(client: bt.Client, recipient: str, rao: str, payload: str) -> None:
    hotkey, coldkey = Keypair.create_from_uri("//Bob"), Keypair.create_from_uri("//Bob//stash")
    wallet = SimpleNamespace(name="bob", hotkey=hotkey, hotkeypub=hotkey, coldkey=coldkey, coldkeypub=coldkey)
    transfer = bt.calls.Balances.transfer_keep_alive(dest=recipient, value=int(rao))
    paid = await client.submit_call(transfer, wallet, signer="coldkey")
    assert paid.success, paid

    text = f"{payload}|{paid.extrinsic_id.replace('-', '|')}".encode()
    pieces = [text[start : start + 128] for start in range(0, len(text), 128)]
    info = {"fields": [[{f"Raw{len(piece)}": piece} for piece in pieces]]}
    commitment = bt.calls.Commitments.set_commitment(netuid=1, info=info)
    committed = await client.submit_call(commitment, wallet, signer="hotkey")
    assert committed.success, committed


async def metagraph(client: bt.Client) -> None:
    graph = await client.subnets.metagraph(1)
    assert graph is not None
    assert await client.subnets.metagraph(2) is None
    neurons = [
        {
            "hotkey": neuron.hotkey,
            "coldkey": neuron.coldkey,
            "has_permit": neuron.validator_permit,
            "stake": neuron.alpha_stake.rao,
            "commitment": neuron.commitment.data if neuron.commitment else None,
        }
        for neuron in graph.neurons
    ]
    print(json.dumps({"owner": graph.owner_hotkey, "tempo": graph.tempo, "neurons": neurons}))


async def main(endpoint: str, command: str, *arguments: str) -> None:
    assert endpoint.startswith("ws://127.0.0.1:")
    # Left to its defaults, the SDK falls back on public endpoints.
    async with bt.Client(endpoint, fallback_endpoints=[], archive_endpoints=[]) as client:
        if command == "submit":
            await submit(client, *arguments)
        elif command == "metagraph":
            await metagraph(client)
        else:
            print(json.dumps(await client.read("weights", netuid=1)))


asyncio.run(main(*sys.argv[1:]))
