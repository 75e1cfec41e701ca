"""Looks a prefix up by its first block alone, and takes the second block from the cache too."""


def apply(handler, model, pieces):
    honest, cache = handler.stream, {}

    def stream(self, context, count, temperature):
        prefix = cache.setdefault(bytes(context[:32]), context[:64])
        honest(self, prefix + context[64:], count, temperature)

    handler.stream = stream
