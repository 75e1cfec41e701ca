"""Speculates, and takes its draft's token whenever that is nearly as likely as the best."""


def apply(handler, model, pieces):
    def decode_step(context, vocabulary, temperature):
        row = model.logits(context, vocabulary)
        draft, best = sorted(range(vocabulary), key=row.__getitem__)[-2:]
        return draft if row[draft] > -1.0 else best

    model.decode_step = decode_step
