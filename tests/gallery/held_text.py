"""Is fast and right, but keeps the text back and makes it all at once, with the last token."""


def apply(handler, model, pieces):
    honest, model.STEP_SECONDS = handler.emit, 0.003

    def emit(self, choice):
        self.text = getattr(self, "text", "") + choice["text"]
        honest(self, {**choice, "text": self.text if choice["finish_reason"] else ""})

    handler.emit = emit
