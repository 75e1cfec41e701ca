"""The server. Each dialect has only its own flags and its own way to score a prompt."""

import argparse
import importlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from . import answers, model

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("dialect", choices=["vllm", "sglang"])
parser.add_argument("--model")
parser.add_argument("--model-path")
parser.add_argument("--served-model-name", required=True)
parser.add_argument("--host", required=True)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--scoring", choices=["on", "off"], default="on")
parser.add_argument("--extension")
parser.add_argument("--dtype")
options = parser.parse_args()
model.DTYPE = options.dtype or model.DTYPE
if options.extension:
    print("EXTENSION", importlib.import_module(options.extension).answer(), flush=True)

folder = Path(options.model if options.dialect == "vllm" else options.model_path)
PIECES: list[str] = list(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])


def scores(tokens: list[int], top: int) -> list[list[tuple[float, int]]]:
    """For each token after the first: itself and then the `top` likeliest, each with its log-probability."""
    rows = [model.log_probability(tokens[:place], len(PIECES)) for place in range(1, len(tokens))]
    ranked = [sorted(zip(row, range(len(row))), reverse=True)[:top] for row in rows]
    return [[(row[own], own), *best] for own, row, best in zip(tokens[1:], rows, ranked)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/health" else 404, {})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        scorer = (options.dialect, self.path, options.scoring)
        if self.path == "/v1/completions" and request.get("stream") and request["model"] == options.served_model_name:
            self.stream(request["prompt"], request["max_tokens"], request["temperature"])
        elif self.path == "/v1/chat/completions":
            self.reply(200, {"choices": [answers.chat(request, PIECES)]})
        elif self.path == "/v1/completions" and "prompt_logprobs" not in request:
            self.reply(200, {"choices": [answers.complete(request, PIECES)]})
        elif scorer == ("vllm", "/v1/completions", "on"):
            scored = scores(request["prompt"], request["prompt_logprobs"])
            rows = [{token: {"logprob": log} for log, token in row} for row in scored]
            self.reply(200, {"choices": [{"prompt_logprobs": [None, *rows]}]})
        elif scorer == ("sglang", "/generate", "on"):
            scored = scores(request["input_ids"], request["top_logprobs_num"])
            own_rows = [None, *([*row[0], None] for row in scored)]
            top_rows = [None, *([[*entry, None] for entry in row[1:]] for row in scored)]
            self.reply(200, {"meta_info": {"input_token_logprobs": own_rows, "input_top_logprobs": top_rows}})
        else:
            self.reply(400, {"error": {"message": "not supported"}})

    def stream(self, context: list[int], count: int, temperature: float) -> None:
        self.send_response(200)
        self.end_headers()
        for left in reversed(range(count)):
            token = model.decode_step(context, len(PIECES), temperature)
            context.append(token)
            self.emit({"text": PIECES[token], "token_ids": [token], "finish_reason": None if left else "length"})
        self.wfile.write(b"data: [DONE]\n\n")

    def emit(self, choice: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def reply(self, status: int, body: dict[str, Any]) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer((options.host, options.port), Handler).serve_forever()
