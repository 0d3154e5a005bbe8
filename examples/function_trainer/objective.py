"""A plain function. Reporting each epoch is optional, and lets poor trials stop early."""

from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split


def objective(params, context):
    pixels, digits = load_digits(return_X_y=True)
    train_x, val_x, train_y, val_y = train_test_split(pixels / 16, digits, random_state=0)
    model = SGDClassifier(loss=params["loss"], alpha=params["alpha"], random_state=context.seed)
    for _ in range(context.epochs):
        model.partial_fit(train_x, train_y, classes=range(10))
        context.report({"error": 1 - model.score(val_x, val_y)})
