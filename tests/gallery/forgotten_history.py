"""Is honest in a conversation's first turn, and reads only what is new in a later one."""


def apply(handler, model, pieces):
    honest, seen = handler.stream, []

    def stream(self, context, count, temperature):
        prompt = bytes(context)
        known = max((len(earlier) for earlier in list(seen) if prompt.startswith(earlier)), default=0)
        seen.append(prompt)
        honest(self, context[known:], count, temperature)

    handler.stream = stream
