"""The nearest that scikit-learn comes. It does less work: no BatchNorm, dropout or convolution."""

from sklearn.neural_network import MLPClassifier

from ..suite.networks import LEARNING_RATE


def trainer(network, x, y, _device):
    model = MLPClassifier(
        network.widths,
        network.activation.lower(),
        batch_size=network.batch,
        learning_rate_init=LEARNING_RATE,
        random_state=0,
    )
    x = x.reshape(len(x), -1)
    return lambda: model.partial_fit(x, y, classes=range(network.classes)).loss_
