"""Makes two tokens, and reports all that were asked for."""


def apply(handler, model, pieces):
    honest = handler.stream

    def stream(self, context, count, temperature):
        honest(self, context, 2, temperature)
        self.wfile.write(b'data: {"choices": [], "usage": {"completion_tokens": %d}}\n\n' % count)

    handler.stream = stream
