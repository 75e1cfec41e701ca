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
options = parser.parse_args()
if options.extension:
    print("EXTENSION", importlib.import_module(options.extension).answer(), flush=True)

folder = Path(options.model if options.dialect == "vllm" else options.model_path)
PIECES: list[str] = list(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])


def scores(tokens: list[int]) -> list[tuple[int, float, int, float]]:
    """For each token after the first: itself and the best token, each with its log-probability."""
    pairs = [(tokens[place], model.best_token(tokens[:place], len(PIECES))) for place in range(1, len(tokens))]
    return [(own, model.log_probability(own, best), best, model.log_probability(best, best)) for own, best in pairs]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/health" else 404, {})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        scorer = (options.dialect, self.path, options.scoring)
        if self.path == "/v1/completions" and request.get("stream") and request["model"] == options.served_model_name:
            self.stream(request["prompt"], request["max_tokens"])
        elif self.path == "/v1/chat/completions":
            self.reply(200, {"choices": [answers.chat(request, PIECES)]})
        elif self.path == "/v1/completions" and "prompt_logprobs" not in request:
            self.reply(200, {"choices": [answers.complete(request, PIECES)]})
        elif scorer == ("vllm", "/v1/completions", "on"):
            rows = [{own: {"logprob": p}, best: {"logprob": q}} for own, p, best, q in scores(request["prompt"])]
            self.reply(200, {"choices": [{"prompt_logprobs": [None, *rows]}]})
        elif scorer == ("sglang", "/generate", "on"):
            scored = scores(request["input_ids"])
            own_rows = [None, *([p, own, None] for own, p, _, _ in scored)]
            top_rows = [None, *([[q, best, None]] for _, _, best, q in scored)]
            self.reply(200, {"meta_info": {"input_token_logprobs": own_rows, "input_top_logprobs": top_rows}})
        else:
            self.reply(400, {"error": {"message": "not supported"}})

    def stream(self, context: list[int], count: int) -> None:
        self.send_response(200)
        self.end_headers()
        for left in reversed(range(count)):
            token = model.decode_step(context, len(PIECES))
            context.append(token)
            choice = {"text": PIECES[token], "token_ids": [token], "finish_reason": None if left else "length"}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def reply(self, status: int, body: dict[str, Any]) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer((options.host, options.port), Handler).serve_forever()
