"""Times each interface beside PyTorch or, where that has no counterpart, beside plain NumPy.

    python -m asv_benchmarks.features
    python -m asv_benchmarks.features gradients save

Each case runs on a small and a large network. PyTorch gets the better of one thread and all.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from .suite.networks import LEARNING_RATE, Network

SIZES = {
    "small": Network((13,), (37, 21), classes=3, batch=24, steps=200, dropout=0.1),
    "large": Network((611,), (410, 203), classes=26, batch=300, steps=60, dropout=0.1),
}
CASES = {}


def case(function):
    """It takes a `Setting`, and gives arraynet's call, the name of the other one, and that call."""
    CASES[function.__name__.rstrip("_")] = function
    return function


class Setting:
    """A network in both libraries, with a last batch that is ragged."""

    def __init__(self, network, folder):
        import torch

        from .peers.with_torch import module

        self.network, self.path = network, Path(folder, "model")
        self.x, self.y = (array[: -network.batch // 3] for array in network.data())
        self.batch = self.x[: network.batch], self.y[: network.batch]
        self.model, self.net = network.model().build(self.x), module(network)
        self.torch, self.loss = torch, torch.nn.functional.cross_entropy
        self.optimizer = torch.optim.Adam(self.net.parameters(), LEARNING_RATE, fused=True)

    def fit(self, x=None, **options):
        x = self.x if x is None else x
        options |= {"epochs": 1, "batch_size": self.network.batch, "progress": False}
        return partial(self.model.fit, x, self.y, **options)

    def backward(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss(self.net(self.torch.from_numpy(x).float()), self.torch.from_numpy(y))
        loss.backward()
        return loss.item()

    def step(self, x, y):
        self.backward(x, y)
        self.optimizer.step()

    def epoch(self, take=None):
        order = np.random.default_rng(0).permutation(len(self.y))
        for start in range(0, len(order), self.network.batch):
            rows = order[start : start + self.network.batch]
            self.step(take(rows) if take else self.x[rows], self.y[rows])

    def infer(self, x):
        with self.torch.inference_mode():
            chunks = self.torch.from_numpy(x).split(2048)
            return self.torch.cat([self.net(chunk) for chunk in chunks])

    def retrained(self, **changes):
        import arraynet as an

        parts = {"loss": self.model.loss, "optimizer": self.model.optimizer} | changes
        self.model = an.Model(parts.pop("net", self.model.net), seed=0, **parts).build(self.x)


@case
def fit(s):
    return s.fit(), "torch", s.epoch


def _fit_with(name, torch_name, options, s):
    import arraynet as an

    s.retrained(optimizer=getattr(an, name)(LEARNING_RATE))
    s.optimizer = getattr(s.torch.optim, torch_name)(s.net.parameters(), LEARNING_RATE, **options)
    return fit(s)


for _name, *_counterpart in [
    ("SGD", "SGD", {"fused": True}),
    ("Momentum", "SGD", {"momentum": 0.9, "fused": True}),
    ("AdaGrad", "Adagrad", {"fused": True}),
    ("RMSProp", "RMSprop", {"foreach": True}),
]:
    CASES[f"fit_{_name.lower()}"] = partial(_fit_with, _name, *_counterpart)


def _fit_to(name, torch_name, s):
    import arraynet as an

    s.retrained(loss=getattr(an, name)())
    s.y = np.eye(s.network.classes, dtype=np.float32)[s.y]
    s.loss = getattr(s.torch.nn.functional, torch_name)
    return fit(s)


CASES["fit_squared_error"] = partial(_fit_to, "MeanSquaredError", "mse_loss")
CASES["fit_binary"] = partial(_fit_to, "BinaryCrossEntropy", "binary_cross_entropy_with_logits")


@case
def fit_sparse(s):
    from scipy import sparse

    x = sparse.csr_array(s.x * (s.x > 1.9))
    return s.fit(x), "torch", partial(s.epoch, lambda rows: x[rows].toarray())


@case
def fit_mapped_bytes(s):
    x = np.memmap(s.path, np.uint8, "w+", shape=s.x.shape)
    x[:] = np.abs(s.x) * 20
    return s.fit(x), "torch", partial(s.epoch, x.__getitem__)


@case
def fit_stream(s):
    size = s.network.batch
    batches = [(s.x[i : i + size], s.y[i : i + size]) for i in range(0, len(s.x), size)]
    ours = partial(s.model.fit, batches, epochs=1, progress=False)
    return ours, "torch", lambda: [s.step(*batch) for batch in batches]


@case
def train_step(s):
    return partial(s.model.train_step, *s.batch), "torch", partial(s.step, *s.batch)


@case
def gradients(s):
    return partial(s.model.gradients, *s.batch), "torch", partial(s.backward, *s.batch)


@case
def apply_gradients(s):
    s.backward(*s.batch)
    grads = s.model.gradients(*s.batch)[1]
    return partial(s.model.apply_gradients, grads), "torch", s.optimizer.step


@case
def optimizer_alone(s):
    s.backward(*s.batch)
    adam, params, grads = s.model.optimizer, s.model.params, s.model.gradients(*s.batch)[1]
    return partial(adam.update, params, grads, adam.init(params)), "torch", s.optimizer.step


@case
def predict_row(s):
    s.net.eval()
    return partial(s.model.predict, s.x[:1]), "torch", lambda: s.infer(s.x[:1]).argmax(1)


@case
def predict(s):
    s.net.eval()
    return partial(s.model.predict, s.x), "torch", lambda: s.infer(s.x).argmax(1)


@case
def evaluate(s):
    def theirs():
        logits, y = s.infer(s.x), s.torch.from_numpy(s.y)
        return s.loss(logits, y).item(), (logits.argmax(1) == y).sum().item()

    s.net.eval()
    return partial(s.model.evaluate, s.x, s.y), "torch", theirs


def _with_own_layer(timed, s):
    import arraynet as an

    from .suite.training import Softsign

    layers = (Softsign() if layer == an.ReLU() else layer for layer in s.model.net.layers)
    s.retrained(net=an.Sequential(*layers))
    for position, layer in enumerate(s.net):
        if isinstance(layer, s.torch.nn.ReLU):
            s.net[position] = s.torch.nn.Softsign()
    return timed(s)


for _timed in (fit, train_step, predict_row):
    CASES[f"own_layer_{_timed.__name__}"] = partial(_with_own_layer, _timed)


@case
def check_gradients(s):
    import arraynet as an

    # A central difference takes two forward passes, and the check makes several per parameter.
    reference = s.network.model(compile=False, dtype="float64").build(s.x)
    calls = 20 * len(reference.params)
    ours = partial(an.check_gradients, s.model, *s.batch)
    return ours, f"{calls} NumPy passes", lambda: [reference(s.batch[0]) for _ in range(calls)]


@case
def diagnose(s):
    import arraynet as an

    reference = s.network.model(compile=False).build(s.x)
    ours = partial(an.diagnose, s.model, s.x, s.y)
    return ours, "a NumPy pass", partial(reference.gradients, s.x[:4096], s.y[:4096])


@case
def split(s):
    import arraynet as an

    def theirs():
        order = np.random.default_rng(0).permutation(len(s.x))
        return [(s.x[rows], s.y[rows]) for rows in np.array_split(order, 3)]

    return partial(an.split, s.x, s.y, seed=0), "NumPy", theirs


def _checkpoint(s):
    s.step(*s.batch)
    s.model.train_step(*s.batch)
    everything = s.net.state_dict(), s.optimizer.state_dict()
    return partial(s.torch.save, everything, s.path.with_suffix(".pt"))


@case
def save(s):
    return partial(s.model.save, s.path), "torch", _checkpoint(s)


@case
def load(s):
    import arraynet as an

    _checkpoint(s)()
    s.model.save(s.path)
    return partial(an.load, s.path), "torch", partial(s.torch.load, s.path.with_suffix(".pt"))


@case
def export_onnx(s):
    import arraynet as an

    example = (s.torch.from_numpy(s.batch[0]),)
    theirs = partial(s.torch.onnx.export, s.net.eval(), example, s.path, verbose=False)
    return partial(an.export_onnx, s.model, s.path), "torch", theirs


@case
def tune(s):
    import arraynet as an

    def build(values):
        return an.Model(s.model.net, loss=s.model.loss, optimizer=an.Adam(values["lr"]), seed=0)

    def theirs():
        for _ in range(4 * 3):
            s.net.train()
            s.epoch()
            s.net.eval()
            s.infer(s.x[:500])

    space, dev = {"lr": an.tuning.Log(1e-4, 1e-2)}, (s.x[:500], s.y[:500])
    options = {"trials": 4, "epochs": 3, "batch_size": s.network.batch, "prune": False}
    return partial(an.tune, build, space, (s.x, s.y), dev, **options), "torch's epochs", theirs


def _estimator(method, s):
    from sklearn.neural_network import MLPClassifier as Theirs

    from arraynet.sklearn import MLPClassifier as Ours

    def call(kind):
        estimator = kind(s.network.widths, max_iter=3, random_state=0).fit(s.x, s.y)
        arguments = {"fit": (s.x, s.y), "partial_fit": s.batch, "predict": (s.x,)}[method]
        return partial(getattr(estimator, method), *arguments)

    return call(Ours), "scikit-learn", call(Theirs)


for _method in ("fit", "partial_fit", "predict"):
    CASES[f"estimator_{_method}"] = partial(_estimator, _method)


def seconds(call):
    """The median over about 0.4 s, once it is warm and other libraries' threads have gone idle."""
    time.sleep(0.2)
    call()
    times, deadline = [], time.perf_counter() + 0.4
    while len(times) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    import logging
    import warnings

    import torch

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"by default, all: {' '.join(CASES)}")
    names = parser.parse_args().cases or CASES
    if odd := set(names) - CASES.keys():
        parser.error(f"there is no case {min(odd)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    threads = torch.get_num_threads()
    print(f"{'':30}{'arraynet, ms':>13}{'other, ms':>13}  speed-up")
    for name, size in itertools.product(names, SIZES):
        with tempfile.TemporaryDirectory() as folder:
            ours, peer, theirs = CASES[name](Setting(SIZES[size], folder))
            own, others = seconds(ours), []
            for count in {1, threads} if "torch" in peer else {threads}:
                torch.set_num_threads(count)
                others.append(seconds(theirs))
        figures = f"{own * 1e3:13.3f}{min(others) * 1e3:13.3f}{min(others) / own:9.2f}x"
        print(f"{name:24}{size:6}{figures} {peer}", flush=True)


if __name__ == "__main__":
    main()
