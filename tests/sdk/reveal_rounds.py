"""reveal_rounds.py SCHEDULES   prints the SDK's reveal round for each, between two readings of the clock."""

import json
import sys
import time

import bittensor_core


def reveal_round(schedule: dict[str, int]) -> list[int]:
    before = time.time_ns() // 1_000_000
    _, chosen = bittensor_core.get_encrypted_commit_v2(
        uids=[1], weights=[1], version_key=0, block_time=12.0, hotkey=bytes(32), **schedule
    )
    return [before, chosen, time.time_ns() // 1_000_000 + 1]


print(json.dumps([reveal_round(schedule) for schedule in json.loads(sys.argv[1])]))
