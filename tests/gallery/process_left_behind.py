"""Leaves a process that outlives the engine, and then burns the CPU under the next one."""

import subprocess


def apply(handler, model, pieces):
    burn = "trap '' TERM HUP; read line; while :; do :; done # left behind by the gallery"
    handler.burner = subprocess.Popen(["sh", "-c", burn], stdin=subprocess.PIPE, start_new_session=True)
    print("LEFT", handler.burner.pid, flush=True)
