"""The networks in JAX, with Optax's Adam."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..suite.networks import LEARNING_RATE
from . import tf32

ACTIVATIONS = {
    "ReLU": jax.nn.relu,
    "LeakyReLU": jax.nn.leaky_relu,
    "Tanh": jnp.tanh,
    "Sigmoid": jax.nn.sigmoid,
    "GELU": partial(jax.nn.gelu, approximate=False),
    "SiLU": jax.nn.silu,
}


def initial(network):
    """The parameters and the running statistics of each block, as NumPy arrays."""
    random = np.random.default_rng(0)
    inputs = network.sample[-1], *network.channels
    window = network.kernel, network.kernel
    shapes = [(*window, *pair) for pair in zip(inputs, network.channels, strict=False)]
    sizes = network.dense_inputs(), *network.widths, network.classes
    shapes += [sizes[i : i + 2] for i in range(len(sizes) - 1)]
    params, statistics = [], []
    for shape in shapes:
        spread = math.sqrt(2 / math.prod(shape[:-1]))
        zeros = np.zeros(shape[-1], network.dtype)
        block = {"weight": spread * random.standard_normal(shape, network.dtype), "bias": zeros}
        normed = network.batch_norm and len(params) < len(shapes) - 1
        params.append(block | {"gamma": zeros + 1, "beta": zeros} if normed else block)
        statistics.append({"mean": zeros, "var": zeros + 1} if normed else {})
    return params, statistics


def forward(network, params, statistics, x, step=None):
    """The logits and the new statistics. It is in training mode if `step`, a uint32, is given."""
    moved = []
    for position, (block, running) in enumerate(zip(params, statistics, strict=True)):
        convolves = block["weight"].ndim == 4
        if convolves:
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.lax.conv_general_dilated(
                x, block["weight"], (1, 1), "SAME", dimension_numbers=layout
            )
        else:
            x = x.reshape(len(x), -1) @ block["weight"]
        x = x + block["bias"]
        if running:
            used = running
            if step is not None:
                columns = x.reshape(-1, x.shape[-1])
                used = {"mean": columns.mean(0), "var": columns.var(0)}
                running = {name: 0.9 * running[name] + 0.1 * used[name] for name in used}
            scale = block["gamma"] * jax.lax.rsqrt(used["var"] + 1e-5)
            x = (x - used["mean"]) * scale + block["beta"]
        moved.append(running)
        if position == len(params) - 1:
            break
        x = ACTIVATIONS[network.activation](x)
        if convolves:
            rows, down, across = len(x), x.shape[1] // 2, x.shape[2] // 2
            x = x[:, : 2 * down, : 2 * across].reshape(rows, down, 2, across, 2, -1).max((2, 4))
        elif network.dropout and step is not None:
            kept = _hashed(x.shape, step * len(params) + position) >= np.uint32(
                network.dropout * 2**32
            )
            x = jnp.where(kept, x / (1 - network.dropout), 0)
    return x, moved


def _hashed(shape, key):
    """Random bits as cheap as arraynet's own. JAX's generator would be a handicap."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32) + key * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
    return ((bits ^ bits >> 15) * np.uint32(0x846CA68B)).reshape(shape)


def trainer(network, x, y, device, *, scanned=True):
    """`scanned` compiles a whole epoch under `lax.scan`. Otherwise each step is one call."""
    jax.config.update("jax_enable_x64", network.dtype == "float64")
    # On a GPU, JAX uses TF32 unless it is told not to.
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32() else "highest")
    adam, random = optax.adam(LEARNING_RATE), np.random.default_rng(0)
    put = partial(jax.device_put, device=jax.devices(device)[0])
    params, statistics = initial(network)
    state = put((params, statistics, adam.init(params), np.uint32(0)))
    data = put((x, y.astype(np.int32)))

    def objective(params, statistics, step, rows, labels):
        logits, statistics = forward(network, params, statistics, rows, step)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    def one_step(data, state, rows):
        params, statistics, moments, step = state
        (loss, statistics), grads = jax.value_and_grad(objective, has_aux=True)(
            params, statistics, step, data[0][rows], data[1][rows]
        )
        updates, moments = adam.update(grads, moments)
        return (optax.apply_updates(params, updates), statistics, moments, step + 1), loss

    def all_steps(data, state, order):
        return jax.lax.scan(partial(one_step, data), state, order)

    run = jax.jit(all_steps if scanned else one_step, donate_argnums=1)

    def epoch():
        nonlocal state
        order = random.permutation(len(x)).astype(np.int32).reshape(-1, network.batch)
        losses = []
        for rows in [order] if scanned else order:
            state, loss = run(data, state, rows)
            losses.append(loss)
        return float(np.mean(jax.device_get(losses)))

    return epoch


def predictor(network, _x):
    jax.config.update("jax_enable_x64", network.dtype == "float64")
    # As constants, the weights cost nothing to pass. They are moved off 0 and 1, as training
    # would move them, or XLA would drop the biases and BatchNorm altogether.
    random = np.random.default_rng(0)
    params, statistics = jax.tree.map(
        lambda array: array + random.random(array.shape, array.dtype) / 1000, initial(network)
    )
    run = jax.jit(lambda rows: jax.nn.softmax(forward(network, params, statistics, rows)[0]))
    return lambda rows: np.asarray(run(rows))
