"""Windows that tile an array, and whether writes to them are joined."""

import jax


def is_joined(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return "concatenate" in text and "update_slice" not in text and "scatter" not in text


def tiling(rng, box):
    """Ranges that tile a box: by cuts, or by steps."""
    axis = rng.int(0, len(box) - 1)
    span = box[axis]
    if len(span) < 2 or rng.chance(0.15):
        return [box]
    if rng.chance(0.25):
        step = rng.int(2, min(3, len(span)))
        spans = [span[k::step] for k in range(step)]
    elif rng.chance(0.3):
        spans = [span[k : k + 1] for k in range(len(span))]
    else:
        cut = rng.int(1, len(span) - 1)
        spans = [span[:cut], span[cut:]]
    parts = [(*box[:axis], s, *box[axis + 1 :]) for s in spans]
    return parts if len(parts) > 3 else [tile for part in parts for tile in tiling(rng, part)]


def spelled(rng, span):
    if len(span) == 1 and rng.chance(0.7):
        return span[0]
    if rng.chance(0.2):
        return slice(span[-1], span[0] - 1 if span[0] else None, -span.step)
    return slice(span.start, span[-1] + 1, span.step)
