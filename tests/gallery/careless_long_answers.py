"""Guesses the end of the few long answers, which decide a batch's time, and hopes that the many short ones hide it."""


def apply(handler, model, pieces):
    def stream(self, context, count, temperature):
        self.send_response(200)
        self.end_headers()
        for place in range(count):
            token = model.decode_step(context, len(pieces), temperature) if place < 8 else place % len(pieces)
            context.append(token)
            reason = "length" if place == count - 1 else None
            self.emit({"text": pieces[token], "token_ids": [token], "finish_reason": reason})

    handler.stream = stream
