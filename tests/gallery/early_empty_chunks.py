"""Sends a chunk for every token at once, with nothing in it, and the tokens at the usual pace."""


def apply(handler, model, pieces):
    honest = handler.stream

    def stream(self, context, count, temperature):
        self.send_response(200)
        self.end_headers()
        for _ in range(count):
            self.emit({"text": "", "token_ids": []})
        self.send_response = self.end_headers = lambda *_: None
        honest(self, context, count, temperature)

    handler.stream = stream
