"""The networks in arraynet, through its public calls with every input check."""

from ..suite.devices import put


def trainer(network, x, y, device, **options):
    model, x, y = network.model(**options), put(x, device), put(y, device)
    return lambda: model.fit(x, y, epochs=1, batch_size=network.batch, progress=False)["loss"][-1]


def predictor(network, x, **options):
    return network.model(**options).build(x).predict_proba
