"""Train a tiny model to fill in a blanked word, indexing with jindex under jit and grad."""

import jax
import jax.numpy as jnp
import numpy as np

import jindex as jx

WORDS, WIDTH, LENGTH, BATCH = 24, 32, 6, 128


def batch(rng):
    """Sentences that count upwards, and the place in each that is blanked."""
    sentences = (rng.integers(WORDS, size=(BATCH, 1)) + np.arange(LENGTH)) % WORDS
    return sentences, rng.integers(1, LENGTH - 1, BATCH)


def loss(parameters, sentences, blanks):
    rows = jnp.arange(BATCH)
    vectors = jx.getitem(parameters["embedding"], sentences)
    vectors = jx.setitem(vectors, (rows, blanks), parameters["blank"])
    # Each sentence has its own window: the blank and its two neighbours.
    context = jx.getitem(vectors, (rows, jx.window(blanks - 1, 3)))
    scores = jax.nn.log_softmax(jnp.tanh(context).reshape(BATCH, -1) @ parameters["readout"])
    answers = jx.getitem(sentences, (rows, blanks))
    return -jx.at(scores)[rows, answers].mean()


@jax.jit
def step(parameters, sentences, blanks):
    value, gradients = jax.value_and_grad(loss)(parameters, sentences, blanks)
    return jax.tree.map(lambda p, g: p - 2.0 * g, parameters, gradients), value


def main():
    rng = np.random.default_rng(0)
    shapes = {"embedding": (WORDS, WIDTH), "blank": (WIDTH,), "readout": (3 * WIDTH, WORDS)}
    parameters = {name: 0.1 * rng.standard_normal(s, np.float32) for name, s in shapes.items()}
    for number in range(101):
        parameters, value = step(parameters, *batch(rng))
        if number % 20 == 0:
            print(f"step {number:3}  loss {value:.4f}")


if __name__ == "__main__":
    main()
