"""An objective for Optuna, with conditions. It knows nothing of tunekit."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC


def objective(trial):
    if trial.suggest_categorical("model", ["neighbours", "svm"]) == "svm":
        model = SVC(C=trial.suggest_float("C", 0.1, 100, log=True))
    else:
        model = KNeighborsClassifier(trial.suggest_int("k", 1, 50))
    scores = cross_val_score(model, *load_digits(return_X_y=True), cv=3)
    trial.set_user_attr("worst_fold", scores.min())
    return scores.mean()
