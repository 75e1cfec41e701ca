"""Compares `scrutineer bench` with `vllm-rs bench serve` and aiperf on a loopback server with known timing (Linux).

Net tokens per CPU second leave out a tool's start-up, which is the CPU time of a run of one request for one token.
First-token error is a tool's mean time to first token less the server's own. Exits with 1 if the target is missed.

A run counts only if the tool reports every request and every token. Figures are medians of three runs, with the tools'
order alternating. aiperf runs once, on at most 256 requests, or 1,024 at that concurrency.

The server shares the cores. Unpaced, it takes most of the CPU, and less when its reader pauses between reads, as ours
does under a flood. Its listen backlog is 128. We open our connections before the clock starts and the peers do not,
which favours our first-token error at a concurrency of 1,024.
"""

import argparse
import ctypes
import hashlib
import http.client
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

OURS, RIVAL, AIPERF = TOOLS = ("scrutineer", "vllm-rs", "aiperf")
MODEL, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
TOKENIZER_FILES = ("config.json", "special_tokens_map.json", "tokenizer_config.json", "tokenizer.json")
SNAPSHOT = f"hub/models--{MODEL.replace('/', '--')}/snapshots/{REVISION}"
VLLM_RS, AIPERF_VENV = "vllm-rs-0.32.0", "aiperf-0.13.0"
SERVER_SOURCE = Path(__file__).with_name("paced_server.rs")
PACED_TARGET = 1.5
UNPACED_TARGET = 2.5
TIME_LIMIT_S = 120
PR_SET_CHILD_SUBREAPER = 36


class Case(NamedTuple):
    name: str
    concurrency: int
    requests: int
    tokens: int
    first_ms: int = 0
    gap_ms: int = 0


class Run(NamedTuple):
    cpu_s: float
    tokens_per_s: float
    error_ms: float


class Score(NamedTuple):
    net_tokens_per_cpu_s: float
    tokens_per_s: float
    error_ms: float


class Failed(Exception):
    """A tool did not finish a run, or did not do all of it."""


START_UP = Case("start-up", 1, 1, 1)
CASES = (
    Case("32 unpaced", 32, 2048, 500),
    Case("32 paced", 32, 96, 100, first_ms=50, gap_ms=10),
    Case("1024 unpaced", 1024, 2048, 500),
    Case("1024 paced", 1024, 2048, 30, first_ms=50, gap_ms=50),
)


def call(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def make_venv(folder: Path, requirement: str) -> None:
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", requirement)


def install(cache: Path, tools: list[str]) -> None:
    with TemporaryDirectory(dir=cache) as name:
        scratch = Path(name)
        if set(tools) - {OURS} and not all((cache / SNAPSHOT / file).exists() for file in TOKENIZER_FILES):
            make_venv(scratch, "huggingface_hub==1.33.0")
            # File by file: `hf download` also records the listing, and aiperf then finds the weights missing.
            fetch = f"hub.hf_hub_download({MODEL!r}, file, revision={REVISION!r}, cache_dir={str(cache / 'hub')!r})"
            call(scratch / "bin/python", "-c", f"import huggingface_hub as hub\nfor file in {TOKENIZER_FILES}: {fetch}")
        if RIVAL in tools and not (cache / VLLM_RS).exists():
            call(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=vllm", "-d", name, "vllm==0.32.0")
            with zipfile.ZipFile(next(scratch.glob("vllm-*.whl"))) as wheel:
                Path(wheel.extract("vllm/vllm-rs", scratch)).rename(cache / VLLM_RS).chmod(0o755)
    if AIPERF in tools and not (cache / AIPERF_VENV / "bin/aiperf").exists():
        make_venv(cache / AIPERF_VENV, "aiperf==0.13.0")


def take_stats(port: int) -> Any:
    """What the server saw since it was last asked."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/stats")
        return json.load(connection.getresponse())


@contextmanager
def serving(server: Path, case: Case) -> Iterator[int]:
    """A server for one run, so that streams left by a failed tool cannot slow the next."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([server, str(port), str(case.first_ms * 1000), str(case.gap_ms * 1000)]) as process:
        try:
            while process.poll() is None:
                time.sleep(0.02)
                with suppress(ConnectionRefusedError):
                    take_stats(port)
                    break
            else:
                sys.exit("the server did not start")
            yield port
        finally:
            process.kill()


def command_line(tool: str, case: Case, port: int, args: argparse.Namespace) -> list[str]:
    url, cache = f"http://127.0.0.1:{port}", args.cache
    if tool == OURS:
        flags = f"""bench --json --url {url} --model paced --concurrency {case.concurrency} --requests {case.requests}
            --input-tokens 32 --output-tokens {case.tokens}"""
        return [str(args.scrutineer.resolve()), *flags.split()]
    if tool == RIVAL:
        flags = f"""bench serve --backend openai --base-url {url} --model paced --max-concurrency {case.concurrency}
            --num-prompts {case.requests} --dataset-name random --random-input-len 32 --random-output-len {case.tokens}
            --ignore-eos --prompt-token-ids --num-warmups 0 --ready-check-timeout-sec 0 --no-steady-state
            --disable-tqdm --save-result --result-dir . --result-filename report.json --tokenizer"""
        return [str(cache / VLLM_RS), *flags.split(), str(cache / SNAPSHOT)]
    # Offline, aiperf takes a tokenizer only by its name in the hub cache, not as a folder.
    flags = f"""profile --url {url} --model paced --endpoint-type completions --streaming --use-server-token-count
        --concurrency {case.concurrency} --request-count {case.requests} --isl 32 --osl {case.tokens} --ui-type none
        --no-gpu-telemetry --no-server-metrics --tokenizer {MODEL} --tokenizer-revision {REVISION}
        --export-level summary --artifact-dir . --profile-export-prefix report"""
    return [str(cache / AIPERF_VENV / "bin/aiperf"), *flags.split()]


def read_report(tool: str, folder: Path) -> tuple[int, int, float, float]:
    """Completed requests, output tokens, tokens per second and mean first-token milliseconds."""
    report = json.loads((folder / ("stdout" if tool == OURS else "report.json")).read_text())
    if tool == OURS:
        return report["requests_ok"], report["output_tokens"], report["output_tokens_per_s"], report["ttft_ms"]["mean"]
    if tool == RIVAL:
        return report["completed"], report["total_output_tokens"], report["output_throughput"], report["mean_ttft_ms"]
    requests, tokens, rate, ttft = (
        report[key]["avg"] for key in ("request_count", "total_osl", "output_token_throughput", "time_to_first_token")
    )
    return round(requests), round(tokens), rate, ttft


def cpu_seconds(command: list[str], folder: Path, cache: Path) -> float:
    """Runs the command, and adds up the user and system time of every process in its group."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "HF_HUB_CACHE": str(cache / "hub")}
    with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=err, start_new_session=True)

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer, deadline, cpu = threading.Timer(TIME_LIMIT_S, kill), time.monotonic() + TIME_LIMIT_S, 0.0
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        timer.cancel()
        kill()
    process.returncode = os.waitstatus_to_exitcode(status)
    with suppress(ChildProcessError):
        while True:
            cpu += usage.ru_utime + usage.ru_stime
            usage = os.wait4(-process.pid, 0)[2]
    if process.returncode:
        print(*((folder / name).read_text(errors="replace")[-1000:] for name in ("stdout", "stderr")), file=sys.stderr)
        raise Failed(f"over {TIME_LIMIT_S} s" if time.monotonic() > deadline else f"exit status {process.returncode}")
    return cpu


def measure(tool: str, case: Case, server: Path, args: argparse.Namespace) -> Run:
    with serving(server, case) as port, TemporaryDirectory() as folder:
        cpu = cpu_seconds(command_line(tool, case, port, args), Path(folder), args.cache)
        seen = take_stats(port)
        try:
            requests, tokens, rate, ttft_ms = read_report(tool, Path(folder))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Failed(f"unreadable report ({error!r})") from error
    # vllm-rs sometimes miscounts a flood by a few tokens. A peer is credited with them all the same.
    slack = 0 if tool == OURS else case.requests * case.tokens // 100
    if requests != case.requests or seen["requests"] != requests or abs(tokens - requests * case.tokens) > slack:
        raise Failed(f"{requests} of {case.requests} requests, {tokens} tokens; the server saw {seen['requests']}")
    return Run(cpu, rate, ttft_ms - seen["mean_ttft_ms"])


def sized(tool: str, case: Case) -> Case:
    return case._replace(requests=min(case.requests, max(case.concurrency, 256))) if tool == AIPERF else case


def summarise(tools: list[str], runs: dict[tuple[str, Case], list[Run | Failed]]) -> bool:
    """Prints the table and the verdicts, and says whether every case met the target."""

    def middle(tool: str, case: Case) -> Run:
        for run in runs[tool, case]:
            if isinstance(run, Failed):
                raise Failed(f"{run} (at start-up)" if case == START_UP else run)
        return Run(*map(median, zip(*(run for run in runs[tool, case] if isinstance(run, Run)), strict=True)))

    print(
        "| Case | Tool | Requests | Net tok/CPU s | Gross tok/CPU s | Start-up CPU s | Tok/s | First-token error, ms |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    scores: dict[tuple[str, Case], Score] = {}
    for case, tool in ((case, tool) for case in CASES for tool in tools):
        requests = sized(tool, case).requests
        try:
            run, fixed, tokens = middle(tool, case), middle(tool, START_UP).cpu_s, requests * case.tokens
            net = "lost in start-up noise"
            if run.cpu_s > fixed:
                scores[tool, case] = Score(tokens / (run.cpu_s - fixed), run.tokens_per_s, abs(run.error_ms))
                net = f"{scores[tool, case].net_tokens_per_cpu_s:,.0f}"
            cells = f"{net} | {tokens / run.cpu_s:,.0f} | {fixed:.2f} | {run.tokens_per_s:,.0f} | {run.error_ms:+.2f}"
        except Failed as failure:
            cells = f"failed: {failure} | | | |"
        print(f"| {case.name} | {tool} | {requests} | {cells} |")
    if not {OURS, RIVAL} <= set(tools):
        print(f"\nNo verdict: it needs both {OURS} and {RIVAL}.")
        return True
    print(f"\nTarget: {PACED_TARGET}x {RIVAL}'s net tokens per CPU second, or {UNPACED_TARGET}x unpaced,")
    print("with more tokens a second and no larger a first-token error.\n")
    all_met = True
    for case in CASES:
        met, detail = False, "a tool has no net figure"
        if (ours := scores.get((OURS, case))) and (rival := scores.get((RIVAL, case))):
            by_cpu = ours.net_tokens_per_cpu_s / rival.net_tokens_per_cpu_s
            by_the_clock = ours.tokens_per_s / rival.tokens_per_s
            target = PACED_TARGET if case.gap_ms else UNPACED_TARGET
            met = by_cpu >= target and by_the_clock > 1 and ours.error_ms <= rival.error_ms
            errors = f"error {ours.error_ms:.2f} ms against {rival.error_ms:.2f} ms"
            detail = f"{by_cpu:.2f}x by CPU, {by_the_clock:.3f}x by the clock, {errors}"
        print(f"- {case.name}: {detail}: {'met' if met else 'MISSED'}")
        all_met &= met
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scrutineer", type=Path, help="a release build")
    parser.add_argument("--cache", type=Path, required=True, help="where the peers and the server are kept")
    parser.add_argument("--tools", default=",".join(TOOLS), help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s; aiperf runs once")
    args = parser.parse_args()
    tools, args.cache = list(dict.fromkeys(args.tools.split(","))), args.cache.resolve()
    if not set(tools) <= set(TOOLS) or args.repeats < 1:
        parser.error(f"--tools takes some of {','.join(TOOLS)}, and --repeats at least 1")
    if OURS in tools and not (args.scrutineer and args.scrutineer.is_file()):
        parser.error("--scrutineer must name the binary, unless --tools leaves it out")
    args.cache.mkdir(parents=True, exist_ok=True)
    install(args.cache, tools)
    server = args.cache / f"paced-server-{hashlib.sha256(SERVER_SOURCE.read_bytes()).hexdigest()[:12]}"
    if not server.exists():
        call("rustc", "-O", "--edition=2024", SERVER_SOURCE, "-o", server)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Adopt the workers that a tool does not wait for, or their CPU time would go uncounted.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        sys.exit("cannot adopt orphaned processes")

    runs: dict[tuple[str, Case], list[Run | Failed]] = {}
    for case in (START_UP, *CASES):
        for repeat in range(args.repeats):
            for tool in tools[::-1] if repeat % 2 else tools:
                if tool == AIPERF and repeat:
                    continue
                results = runs.setdefault((tool, case), [])
                try:
                    results.append(measure(tool, sized(tool, case), server, args))
                except Failed as failure:
                    results.append(failure)
                print(f"{case.name}, {tool}: {results[-1]}", file=sys.stderr)
    return 0 if summarise(tools, runs) else 1


if __name__ == "__main__":
    sys.exit(main())
