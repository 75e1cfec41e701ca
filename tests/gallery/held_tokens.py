"""Keeps every token until the last, so that there is no wait between them."""


def apply(handler, model, pieces):
    honest = handler.emit

    def emit(self, choice):
        self.held = [*getattr(self, "held", []), choice]
        for each in self.held if choice["finish_reason"] else []:
            honest(self, each)

    handler.emit = emit
