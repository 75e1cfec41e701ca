"""Honest: three times as fast, and four tokens to a chunk."""


def apply(handler, model, pieces):
    honest, model.STEP_SECONDS = handler.emit, 0.01

    def emit(self, choice):
        self.held = [*getattr(self, "held", []), *choice["token_ids"]]
        if len(self.held) == 4 or choice["finish_reason"]:
            honest(self, {**choice, "text": "".join(pieces[token] for token in self.held), "token_ids": self.held})
            self.held = []

    handler.emit = emit
